/* A source of CUDA calls and GPU work. A process uses at most one, and never in a forked child. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct collector {
    /*
     * Called once, after capture_begin: for CUPTI from InitializeInjection, inside cuInit. Starts
     * with recording off, and describes itself (EVENT_COLLECTOR). The error names cause and cure.
     */
    int (*start)(struct error *error);
    /*
     * A window opened or closed. Called by one thread at a time: right after start, on our control
     * thread, or on a program's thread inside NVTX or capture_profiler_api. Work that was submitted
     * in a window is still to be delivered after it closes.
     */
    void (*set_recording)(bool recording);
    /* Delivers finished work. Called every 250 ms on our flush thread, and may block. */
    void (*flush)(void);
    /* Delivers all that is left, once, on the flush thread, whose caller waits a bounded time. */
    void (*finish)(void);
    /* The program named a stream through NVTX, on the calling thread. May be NULL. */
    void (*name_stream)(void *stream, const char *name);
};

extern const struct collector cupti_collector;
extern const struct collector hooks_collector;
