#include <ctype.h>
#include <string.h>

#include "cli/command.h"
#include "packaging/describe.h"

/* Writes text in which nothing is a request or an escape; `line_break` goes between its lines. */
static void manual_text(FILE *out, const char *text, const char *line_break)
{
    fputs("\\&", out);
    for (; *text; text++) {
        if (*text == '\n' && text[1] != '\n' && text[1])
            fprintf(out, "%s\\&", line_break);
        else if (*text == '\\' || *text == '-')
            fputs(*text == '-' ? "\\-" : "\\e", out);
        else if (*text == '\'' || *text == '`')
            fputs(*text == '`' ? "\\(ga" : "\\(aq", out);
        else if (*text != '\n')
            fputc(*text, out);
    }
}

static void manual_line(FILE *out, const char *text)
{
    manual_text(out, text, "\n.PP\n");
    fputc('\n', out);
}

static void manual_option(FILE *out, const struct command_option *option)
{
    fputs(".TP\n\\fB", out);
    if (option->letter)
        fprintf(out, "\\-%c\\fR, \\fB", option->letter);
    fputs("\\-\\-", out);
    manual_text(out, option->flag, "");
    fputs("\\fR", out);
    if (option->value_name) {
        bool optional = option->value_name[0] == '[';
        fputs(optional ? "[=" : " ", out);
        manual_text(out, option->value_name + optional, "");
    }
    fputc('\n', out);
    manual_line(out, option->help);
}

static void manual_command(FILE *out, const struct command *command)
{
    fprintf(out, ".SS gpuprof %s [OPTION...] ", command->name);
    manual_line(out, command->operands ? command->operands : "");
    manual_line(out, command->description ? command->description : command->summary);
    struct command_option option;
    for (size_t i = 0; command_option_at(command, i, &option); i++)
        manual_option(out, &option);
    if (command->examples) {
        fputs(".PP\nExamples:\n.RS\n.EX\n", out);
        manual_text(out, command->examples, "\n");
        fputs("\n.EE\n.RE\n", out);
    }
}

static void manual_environment(FILE *out)
{
    fputs(".SH ENVIRONMENT\n"
          "Each option of \\fBrun\\fR is also a variable, which is how the library is set up when\n"
          "it is preloaded alone. A list is separated by semicolons. An option beats a variable,\n"
          "which beats the config file.\n.PP\n",
          out);
    const struct setting *setting;
    for (size_t i = 0; (setting = settings_row(i)); i++) {
        fputs(i ? ",\n\\%GPUPROF_" : "\\%GPUPROF_", out);
        for (const char *c = setting->flag; *c; c++)
            fputc(*c == '-' ? '_' : toupper((unsigned char)*c), out);
    }
    fputs(".\n", out);
}

void manual_write(FILE *out)
{
    fputs(".TH GPUPROF 1 \"\" \"gpuprof " GPUPROF_VERSION "\"\n.nh\n.ad l\n"
          ".SH NAME\ngpuprof \\- profile a CUDA program into a Perfetto trace\n"
          ".SH SYNOPSIS\n\\fBgpuprof\\fR COMMAND [OPTION...] [ARGUMENT...]\n.br\n"
          "\\fBLD_PRELOAD=libgpuinject.so\\fR PROGRAM [ARGUMENT...]\n.SH DESCRIPTION\n"
          "gpuprof records the CUDA calls, GPU work and NVTX ranges of an unmodified program,\n"
          "and reports on the trace afterwards, on any machine.\n",
          out);
    const struct command *command;
    for (size_t i = 0; (command = commands_row(i)); i++) {
        fprintf(out, ".TP 11\n.B %s\n", command->name);
        manual_line(out, command->summary);
    }
    fputs(".SH COMMANDS\n", out);
    for (size_t i = 0; (command = commands_row(i)); i++)
        manual_command(out, command);
    manual_environment(out);
    fputs(".SH EXIT STATUS\n"
          "\\fBrun\\fR exits as its program does. The other commands exit with 0 when done, 1 if\n"
          "a check failed, and 2 for bad usage or input.\n"
          ".SH SEE ALSO\nThe manual in \\fIshare/doc/gpuprof/docs\\fR of the installation.\n",
          out);
}
