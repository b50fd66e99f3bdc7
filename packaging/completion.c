#include <string.h>

#include "cli/command.h"
#include "packaging/describe.h"

/* Bash falls back on file names wherever COMPREPLY stays empty. */
static const char script[] =
    "# shellcheck disable=SC2207  # the words that are offered hold no spaces\n"
    "_gpuprof() {\n"
    "    local word=${COMP_WORDS[COMP_CWORD]} flags='' runs_program='' flag='' i typed\n"
    "    local -A values=()\n"
    "    COMPREPLY=()\n"
    "    if ((COMP_CWORD == 1)) || [[ ${COMP_WORDS[1]} == help ]]; then\n"
    "        COMPREPLY=($(compgen -W \"$_gpuprof_commands --help --version\" -- \"$word\"))\n"
    "        return\n"
    "    fi\n"
    "    _gpuprof_options \"${COMP_WORDS[1]}\"\n"
    "    # Bash splits --flag=value and a:b into three words.\n"
    "    for ((i = 2; i < COMP_CWORD; i++)); do\n"
    "        typed=${COMP_WORDS[i]}\n"
    "        if [[ $typed == [=:] ]]; then\n"
    "            flag=${flag:-${COMP_WORDS[i - 1]}}\n"
    "        elif [[ $flag ]]; then\n"
    "            flag=''\n"
    "        elif [[ $typed == -- ]]; then\n"
    "            flags=''\n"
    "            values=()\n"
    "        elif [[ $typed == -* ]]; then\n"
    "            [[ -z ${values[$typed]+set} ]] || flag=$typed\n"
    "        elif [[ $runs_program ]]; then\n"
    "            return\n"
    "        fi\n"
    "    done\n"
    "    if [[ $flag ]]; then\n"
    "        COMPREPLY=($(compgen -W \"${values[$flag]:-}\" -- \"${word#=}\"))\n"
    "    elif [[ $word == -* ]]; then\n"
    "        COMPREPLY=($(compgen -W \"$flags\" -- \"$word\"))\n"
    "    elif [[ $runs_program && $word && $word != */* ]]; then\n"
    "        COMPREPLY=($(compgen -c -- \"$word\"))\n"
    "    fi\n"
    "}\n"
    "complete -o default -F _gpuprof gpuprof\n";

/* A value named "text|json|nvtx:GLOB" offers "text json nvtx:". */
static void completion_choices(FILE *out, const char *value_name)
{
    fputc('\'', out);
    for (const char *c = strchr(value_name, '|') ? value_name : ""; *c; c += *c == '|') {
        int length = (int)strspn(c, "abcdefghijklmnopqrstuvwxyz0123456789-:");
        fprintf(out, "%s%.*s", c == value_name ? "" : " ", length, c);
        c += strcspn(c, "|");
    }
    fputc('\'', out);
}

static void completion_command(FILE *out, const struct command *command)
{
    struct command_option option;
    fprintf(out, "    %s)\n        flags='--help", command->name);
    for (size_t i = 0; command_option_at(command, i, &option); i++)
        fprintf(out, " --%s", option.flag);
    fputs("'\n        values=(", out);
    for (size_t i = 0; command_option_at(command, i, &option); i++) {
        if (!option.value_name || option.value_name[0] == '[')
            continue;
        fprintf(out, " [--%s]=", option.flag);
        completion_choices(out, option.value_name);
        if (option.letter) {
            fprintf(out, " [-%c]=", option.letter);
            completion_choices(out, option.value_name);
        }
    }
    fputs(" )\n", out);
    if (command->operands_end_options)
        fputs("        runs_program=yes\n", out);
    fputs("        ;;\n", out);
}

void completion_write(FILE *out)
{
    const struct command *command;
    fputs("# shellcheck shell=bash\n# Completion for gpuprof " GPUPROF_VERSION ", generated.\n"
          "_gpuprof_commands='",
          out);
    for (size_t i = 0; (command = commands_row(i)); i++)
        fprintf(out, "%s%s", i ? " " : "", command->name);
    fputs("'\n_gpuprof_options() {\n    case $1 in\n", out);
    for (size_t i = 0; (command = commands_row(i)); i++)
        completion_command(out, command);
    fputs("    esac\n}\n", out);
    fputs(script, out);
}
