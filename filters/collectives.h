/*
 * Kernels that wait on other GPUs. They hang under replay, and reports count them as communication.
 * Any thread may call.
 */
#pragma once

#include <stdbool.h>

#include "formats/settings.h"

/*
 * Whether a kernel, by its mangled or demangled name, is in the built-in table or matches one of
 * the `extra` globs (--collective; may be NULL). Slow: cache the answer. True if memory runs out,
 * since a needless hang is the worse mistake.
 */
bool collectives_match(const char *name, const struct text_list *extra);
