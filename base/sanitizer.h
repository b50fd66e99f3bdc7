/* Sanitizers replace parts of the C library with stricter ones, which a guest must allow for. */
#pragma once

#include <stdbool.h>

/* Whether the process has a sanitizer's runtime. Any thread may call; it clears `dlerror`. */
bool sanitizer_is_present(void);
