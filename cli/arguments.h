/* Parses a command's words. Options and operands may be mixed; "--" ends the options. */
#pragma once

#include "cli/command.h"

enum parse_result {
    PARSE_FAILED = -1,
    PARSE_DONE,
    PARSE_HELP
};

/* Free the result with arguments_free, whatever is returned. */
enum parse_result arguments_parse(const struct command *command, int count, char **words,
                                  struct arguments *arguments, struct error *error);
void arguments_free(struct arguments *arguments);
