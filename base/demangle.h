/* C++ names. Any thread may call, however small its stack. Slow: cache the result. */
#pragma once

enum {
    DEMANGLE_INPUT_LIMIT = 1 << 16,
    DEMANGLE_OUTPUT_LIMIT = 1 << 18
};

/*
 * Returns the name as in source, with templates and parameters, for the caller to free. A name that
 * is not mangled, or is past a limit, is copied as it is. NULL only if memory ran out.
 */
char *demangle(const char *name);
