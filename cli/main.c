#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/arguments.h"
#include "cli/help.h"

static const struct command *find_command(const char *name, struct error *error)
{
    struct suggestion suggestion = {.typed = name + strspn(name, "-")};
    const struct command *command;
    for (size_t i = 0; (command = commands_row(i)); i++) {
        if (strcmp(command->name, name) == 0)
            return command;
        text_suggest(&suggestion, command->name);
    }
    if (suggestion.best)
        error_set(error, "unknown command '%s'; did you mean `gpuprof %s`?", name, suggestion.best);
    else
        error_set(error,
                  "unknown command '%s'; `gpuprof --help` lists them, and `gpuprof run -- "
                  "PROGRAM` profiles a program",
                  name);
    return NULL;
}

static int run_command(const struct command *command, int count, char **words, struct error *error)
{
    struct arguments arguments;
    enum parse_result parsed = arguments_parse(command, count, words, &arguments, error);
    if (parsed == PARSE_HELP)
        help_command(stdout, command);
    int status = parsed == PARSE_DONE   ? command->run(&arguments, error)
                 : parsed == PARSE_HELP ? EXIT_DONE
                                        : -1;
    arguments_free(&arguments);
    return status;
}

static int dispatch(int count, char **words, struct error *error)
{
    if (count == 0) {
        help_overview(stderr);
        return EXIT_BAD_INPUT;
    }
    if (strcmp(words[0], "--version") == 0) {
        puts("gpuprof " GPUPROF_VERSION);
        return EXIT_DONE;
    }
    bool help = !strcmp(words[0], "help") || !strcmp(words[0], "--help") || !strcmp(words[0], "-h");
    if (help && count == 1) {
        help_overview(stdout);
        return EXIT_DONE;
    }
    const struct command *command = find_command(words[help], error);
    if (command && help)
        help_command(stdout, command);
    return !command ? -1 : help ? EXIT_DONE : run_command(command, count - 1, words + 1, error);
}

int main(int argc, char **argv)
{
    struct error error = {"failed"};
    int status = dispatch(argc - 1, argv + 1, &error);
    if (status >= 0 && fflush(stdout) != 0)
        status = error_errno(&error, "cannot write the output");
    if (status < 0)
        log_line("%s", error.text);
    return status < 0 ? EXIT_BAD_INPUT : status;
}
