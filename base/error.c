#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

PRINTF_LIKE(3, 0)
static int error_compose(struct error *error, const char *cause, const char *format, va_list values)
{
    if (!error)
        return -1;
    int saved_errno = errno;
    struct error composed;
    vsnprintf(composed.text, sizeof composed.text, format, values);
    size_t used = strlen(composed.text);
    if (cause && snprintf(composed.text + used, sizeof composed.text - used, ": %s", cause) < 0)
        composed.text[used] = '\0';
    *error = composed;
    errno = saved_errno;
    return -1;
}

int error_set(struct error *error, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    error_compose(error, NULL, format, values);
    va_end(values);
    return -1;
}

int error_errno(struct error *error, const char *format, ...)
{
    char scratch[128];
    va_list values;
    va_start(values, format);
    error_compose(error, strerror_r(errno, scratch, sizeof scratch), format, values);
    va_end(values);
    return -1;
}

int error_prefix(struct error *error, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    error_compose(error, error ? error->text : NULL, format, values);
    va_end(values);
    return -1;
}

int error_no_memory(struct error *error)
{
    return error_set(error, "out of memory");
}
