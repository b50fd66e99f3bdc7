/* Keeps a command that writes something other than a trace from writing over the one it reads. */
#pragma once

#include "cli/command.h"

/* Fails if --output is the same file as an operand, even with --force. */
int output_check(const struct arguments *arguments, struct error *error);
