/*
 * The capture's hot path for CUDA calls, inline because every launch takes it. Only a thread's
 * outermost call is given, so it has at most one open. What capture.h promises holds here too.
 */
#pragma once

#include "collectors/capture.h"
#include "collectors/capture_state.h"
#include "collectors/threads.h"

/* `name` has `name_size` bytes, of which 63 are kept, and need not end in a NUL. */
static inline void capture_call_enter(const char *name, size_t name_size, enum call_role role,
                                      uint64_t correlation)
{
    struct thread_state *thread = thread_current();
    if (LIKELY(thread && thread->recording))
        append_call_enter(&thread->appender, name, name_size, role, correlation);
}

/* This and the next do nothing without an open call. */
static inline void capture_call_exit(const struct call_outcome *outcome)
{
    if (LIKELY(thread_self && thread_self->appender.call_open))
        append_call_exit(&thread_self->appender, outcome);
}

/* Leaves the call out of the trace. */
static inline void capture_call_discard(void)
{
    if (thread_self && thread_self->appender.call_open)
        append_call_close(&thread_self->appender, 0);
}

/* The part of capture_decide that needs a selection. */
bool capture_selects(enum activity_class activity, bool name_passes);

/* Decides on an activity that the calling thread is about to submit. Call once for each. */
static inline struct verdict capture_decide(enum activity_class activity, bool name_passes)
{
    struct verdict verdict = {.selected = true, .recorded = true};
    if (activity == ACTIVITY_LAUNCH)
        verdict.launch =
            atomic_fetch_add_explicit(&capture_state.launch_count, 1, memory_order_relaxed) + 1;
    if (!capture_state.selector)
        return verdict;
    verdict.selected = capture_selects(activity, name_passes);
    verdict.recorded = verdict.selected || !capture_state.settings->record_only_selected;
    verdict.flags = verdict.selected ? EVENT_SELECTED : 0;
    return verdict;
}
