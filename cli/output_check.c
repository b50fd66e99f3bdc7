#include "cli/output_check.h"

#include <string.h>
#include <strings.h>
#include <sys/stat.h>

int output_check(const struct arguments *arguments, struct error *error)
{
    const char *path = arguments_value(arguments, "output", NULL);
    struct stat output, input;
    if (!path || stat(path, &output) != 0 || !S_ISREG(output.st_mode))
        return 0;
    for (const char **operand = arguments->operands; *operand; operand++)
        if (stat(*operand, &input) == 0 && input.st_dev == output.st_dev &&
            input.st_ino == output.st_ino)
            return error_set(error, "%s is the trace itself; give -o another name", path);
    return 0;
}

int output_format(const struct arguments *arguments, const char *const *formats,
                  struct error *error)
{
    const char *ending = strrchr(arguments_value(arguments, "output", ""), '.');
    for (int i = 0; ending && !arguments_has(arguments, "format") && formats[i]; i++)
        if (strcasecmp(ending + 1, formats[i]) == 0)
            return i;
    return arguments_choice(arguments, "format", formats, error);
}
