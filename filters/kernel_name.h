/*
 * The forms of a kernel's name. A name may come mangled, or already demangled as in imported traces.
 * Any thread may call. Demangling is slow: cache the results.
 */
#pragma once

#include <stddef.h>

#include "base/buffer.h"

struct kernel_name {
    const char *mangled; /* the caller's own string, as it was given */
    char *demangled;     /* "void at::native::fill<float>(float*, int)" */
    char *function;      /* "fill": no return type, namespace, templates or parameters */
};

/* Returns 0, or -1 if memory ran out. `name` must outlive `forms`. */
int kernel_name_parse(struct kernel_name *forms, const char *name);
void kernel_name_free(struct kernel_name *forms);

/*
 * Appends a form of a demangled name for a table's column, of at most `width` characters. It gives
 * up return type and parameters, then namespaces, then the least telling template arguments. The
 * text is not escaped.
 */
void kernel_name_add_short(struct buffer *text, const char *demangled, size_t width);
