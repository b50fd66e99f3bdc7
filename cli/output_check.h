/* What --output means for the commands that read traces and write something else. */
#pragma once

#include "cli/command.h"

/* Fails if --output is the same file as an operand, even with --force. */
int output_check(const struct arguments *arguments, struct error *error);

/* The place in `formats` of what --format names; else of -o's ending; else 0. Or -1. */
int output_format(const struct arguments *arguments, const char *const *formats,
                  struct error *error);
