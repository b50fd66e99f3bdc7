/*
 * What the capture keeps for each thread of the program. A thread notices any change (a capture
 * begun, a window opened or closed, a file ended, a fork) by comparing one number, and catches up
 * on a slow path. Only that path takes the lock.
 */
#pragma once

#include "collectors/nvtx/stack.h"
#include "formats/spool/append.h"

struct thread_state {
    uint32_t epoch;
    bool recording;
    uint32_t tid, file;
    struct appender appender;
    struct range_stack stack;
    struct thread_state *previous, *next;
};

extern FAST_THREAD_LOCAL struct thread_state *thread_self;
extern _Atomic uint32_t threads_epoch;

struct thread_state *thread_catch_up(void);

static inline bool thread_is_current(void)
{
    return LIKELY(thread_self &&
                  thread_self->epoch == atomic_load_explicit(&threads_epoch, memory_order_relaxed));
}

/* The calling thread's state, up to date. NULL if memory ran out. */
static inline struct thread_state *thread_current(void)
{
    return thread_is_current() ? thread_self : thread_catch_up();
}

/* Makes every thread catch up. */
void threads_refresh(void);
/* Turns recording on or off. Ranges of threads that slept through a window are recorded for them.
 */
void threads_set_recording(bool recording, int64_t now_ns);

void threads_lock(void);
void threads_unlock(void);
/* In a forked child. */
void threads_forget_others(void);
