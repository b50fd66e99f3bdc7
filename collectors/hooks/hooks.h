/* Whether the hooks record or only forward. The first hooked call settles it. Any thread may call.
 */
#pragma once

#include "collectors/hooks/runtime.h"

enum hooks_mode {
    HOOKS_UNSETTLED,
    HOOKS_FORWARD,
    HOOKS_RECORD
};
extern __attribute__((visibility("hidden"))) _Atomic enum hooks_mode hooks_mode;

static inline bool hooks_only_forward(void)
{
    return atomic_load_explicit(&hooks_mode, memory_order_relaxed) == HOOKS_FORWARD;
}

/* Whether this collector is in use. The first call starts CUDA through `runtime` to find out. */
bool hooks_in_use(const struct runtime *runtime);
