/* Reads traces of any format and writes them as one Perfetto trace: `merge` and `convert`. */
#pragma once

#include <stdio.h>

#include "cli/command.h"

/* Writes to `stream`, whose errors are left for the caller to find. */
int rewrite_to_stream(const char *const *paths, size_t path_count, FILE *stream,
                      struct error *error);
/* The whole command, given its operands and --force. */
int rewrite_command(const struct arguments *arguments, const char *output_path,
                    struct error *error);
