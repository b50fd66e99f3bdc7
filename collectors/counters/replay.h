/*
 * Measures one launch by kernel replay. One runs at a time in a process. The launching thread
 * calls, and keeps other launches out of the context from replay_begin until replay_end.
 */
#pragma once

#include "collectors/counters/counters.h"

/* Whether a launch is safe to replay, on a GPU whose counters have not failed. Says why not. */
bool replay_is_possible(const struct counters_launch *launch, uint32_t ordinal);

/* Before the driver sees the launch. If true, replay_end must follow. */
bool replay_begin(const struct counters_launch *launch, uint32_t ordinal);
void replay_end(bool launched);
