/*
 * The calls whose effects are followed outside capture windows too: stream capture, graphs, virtual
 * memory, modules, resets and the profiler API. From their callbacks, on any thread.
 */
#pragma once

#include "collectors/cupti/sites.h"

void follow_enter(const struct site *site, const CUpti_CallbackData *call);
void follow_exit(const struct site *site, const CUpti_CallbackData *call, int32_t result);
