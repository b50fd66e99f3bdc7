#include "cli/help.h"

#include <string.h>

enum {
    WIDTH = 80,
    HELP_COLUMN = 30
};

/* Prints text from `column` on, wrapping to `indent`. Its own newlines are kept. */
static void help_wrap(FILE *stream, const char *text, int column, int indent)
{
    for (bool line_start = true; *text;) {
        int size = (int)strcspn(text, " \n");
        if (!line_start && column + 1 + size > WIDTH) {
            column = fprintf(stream, "\n%*s", indent, "") - 1;
            line_start = true;
        }
        column += fprintf(stream, "%s%.*s", line_start ? "" : " ", size, text);
        line_start = false;
        text += size;
        if (*text == '\n' && text[1]) {
            column = fprintf(stream, "\n%*s", indent, "") - 1;
            line_start = true;
        }
        text += *text != '\0';
    }
    fputc('\n', stream);
}

static void help_option(FILE *stream, const struct command_option *option)
{
    int column = option->letter ? fprintf(stream, "  -%c, --%s", option->letter, option->flag)
                                : fprintf(stream, "      --%s", option->flag);
    if (option->value_name && option->value_name[0] == '[')
        column += fprintf(stream, "[=%s", option->value_name + 1);
    else if (option->value_name)
        column += fprintf(stream, " %s", option->value_name);
    if (column + 2 > HELP_COLUMN) {
        fputc('\n', stream);
        column = 0;
    }
    fprintf(stream, "%*s", HELP_COLUMN - column, "");
    help_wrap(stream, option->help, HELP_COLUMN, HELP_COLUMN);
}

void help_overview(FILE *stream)
{
    fputs("gpuprof profiles an unmodified CUDA program and explains its Perfetto trace.\n\n"
          "Usage: gpuprof COMMAND [options]\n\nCommands:\n",
          stream);
    const struct command *command;
    for (size_t i = 0; (command = commands_row(i)); i++) {
        int column = fprintf(stream, "  %-11s", command->name);
        help_wrap(stream, command->summary, column, column);
    }
    fputs("\nExamples:\n"
          "  gpuprof run -o app.pftrace -- python train.py\n"
          "  gpuprof report app.pftrace\n\n"
          "`gpuprof COMMAND --help` describes a command; `gpuprof --version` gives the version.\n",
          stream);
}

void help_command(FILE *stream, const struct command *command)
{
    fprintf(stream, "Usage: gpuprof %s [options] %s\n\n", command->name,
            command->operands ? command->operands : "");
    help_wrap(stream, command->description ? command->description : command->summary, 0, 0);
    fputs("\nOptions:\n", stream);
    struct command_option option;
    for (size_t i = 0; command_option_at(command, i, &option); i++)
        help_option(stream, &option);
    help_option(stream, &(struct command_option){"help", 'h', NULL, "show this help"});

    fputs("\nExamples:\n", stream);
    for (const char *line = command->examples; *line;) {
        int size = (int)strcspn(line, "\n");
        fprintf(stream, "  %.*s\n", size, line);
        line += size + (line[size] == '\n');
    }
}
