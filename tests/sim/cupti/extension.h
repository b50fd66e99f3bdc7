/* How tests/sim/counters/ joins the simulated libcupti.so.13.
 *
 * Every function whose name starts with "cupti" is exported. Start each with
 *
 *     SIM_CUPTI_ENTER();
 *
 * The sim_context_ and sim_device_ functions may be called from any cupti function, and never from
 * sim_counters_on_kernel, nor under a lock that it takes. */
#pragma once

#include <cuda.h>
#include <cupti_result.h>

#include "control.h"

/* One kernel, as it is put on a stream: a plain launch or a graph's node, never a captured launch.
 */
struct sim_kernel_run {
    const char *name; /* mangled; lives as long as the process */
    CUcontext context;
    int device; /* ordinal in this process */
    uint32_t grid[3], block[3];
    uint32_t correlation_id;
    uint32_t graph_id; /* 0 outside a graph */
    uint64_t start_ns; /* model time */
    uint64_t duration_ns;

    /* Set by sim_counters_on_kernel. */
    uint64_t replay_ns; /* added to the stream's time, and to the record's */
    bool hide_record;
};

/* Defined in counters/. Called on the launching thread, between the driver call's ENTER and EXIT
 * callbacks, under the model's lock: so never by two threads at once. */
void sim_counters_on_kernel(struct sim_kernel_run *run) __attribute__((weak));

/* The same, for a copy or memset outside a graph. */
void sim_counters_on_transfer(CUcontext context) __attribute__((weak));

/* Logs the call, aborts if no CUPTI call is allowed now, and gives the error that GPUSIM_FAIL or an
 * earlier fatal error demands. */
CUptiResult sim_cupti_enter(const char *name);

#define SIM_CUPTI_ENTER()                                \
    do {                                                 \
        CUptiResult refusal = sim_cupti_enter(__func__); \
        if (refusal != CUPTI_SUCCESS) {                  \
            return refusal;                              \
        }                                                \
    } while (0)

/* A function of the toolkit's real CUPTI. Aborts without one.
 */
void *sim_real_cupti(const char *name);

/* The number of visible devices. */
int sim_device_count(void);

/* The calling thread's context, or NULL. */
CUcontext sim_context_current(void);

/* The ordinal of a live context's device, or -1. */
int sim_context_device(CUcontext handle);

/* Waits for the context's work, with no callback or record. A breach during a stream capture. */
void sim_context_drain(CUcontext handle);
