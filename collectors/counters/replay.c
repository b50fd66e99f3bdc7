#include "collectors/counters/replay.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/demangle.h"
#include "collectors/capture.h"
#include "collectors/counters/idle.h"
#include "collectors/counters/ledger.h"
#include "collectors/counters/range.h"
#include "collectors/counters/sampling.h"
#include "collectors/cuda/driver.h"
#include "collectors/cuda/metric_access.h"
#include "filters/collectives.h"

/*
 * Another process's replays hold the counters for a while; DCGM holds them for good, and then they
 * would not have been free before.
 */
#define FIRST_BUSY_WAIT_NS (5 * NS_PER_S)
#define LATER_BUSY_WAIT_NS (60 * NS_PER_S)
#define BUSY_POLL_NS (2 * NS_PER_MS)
#define IDLE_WAIT_S 60

struct replay_gpu {
    struct plan *plan;
    bool has_worked;
    atomic_bool failed, graphs_failed;
};

static struct {
    pthread_mutex_t lock; /* held from begin to end; guards all but the atomics */
    struct replay_gpu gpus[COUNTERS_GPU_LIMIT];
    atomic_bool told_of_collectives;

    uint32_t ordinal;
    struct range_session session;
    struct ledger_entry *entry;
    size_t kernel_count;
    bool is_graph;
} replay = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void tell_of_collective(const char *name, bool in_graph)
{
    if (atomic_exchange(&replay.told_of_collectives, true))
        return;
    char *readable = demangle(name);
    capture_note(NOTE_INFO,
                 "no counters for %s%.120s and the like: kernels that wait on other GPUs hang "
                 "under replay. Pass them over with --kernel-exclude, or insist with "
                 "--replay-collectives",
                 in_graph ? "graphs that hold " : "", readable ? readable : name);
    free(readable);
}

bool replay_is_possible(const struct counters_launch *launch, uint32_t ordinal)
{
    const struct replay_gpu *gpu = &replay.gpus[ordinal];
    if (atomic_load(&gpu->failed) || (launch->is_graph && atomic_load(&gpu->graphs_failed)))
        return false;
    const struct settings *settings = capture_settings();
    bool known = !launch->incomplete;
    for (size_t i = 0; known && i < launch->kernel_count; i++) {
        const char *name = launch->kernels[i].name;
        known = name != NULL;
        if (known && !settings->replay_collectives &&
            collectives_match(name, &settings->collectives)) {
            tell_of_collective(name, launch->is_graph);
            return false;
        }
    }
    if (!known)
        capture_note(NOTE_WARNING, "%s",
                     launch->is_graph
                         ? "no counters for a graph whose kernels are not all known beforehand, "
                           "since one might hang under replay: launch them without the graph"
                         : "no counters for a launch whose kernel has no name, since it might hang "
                           "under replay");
    return known && launch->kernel_count;
}

static bool selection_is_bounded(const struct selection *selection)
{
    for (size_t i = 0; i < selection->range_count; i++) {
        if (selection->ranges[i].count == ACTIVITY_COUNT_ALL)
            return false;
    }
    return selection->range_count > 0;
}

static void warn_of_cost(const struct plan *plan)
{
    size_t passes = plan->schedule.passes;
    if (!selection_is_bounded(&capture_settings()->selection))
        capture_note(NOTE_WARNING,
                     "--counters has no --count, so every selected launch stops the GPU and is "
                     "measured in %zu pass%s, which slows the program greatly: add --count N",
                     passes, passes == 1 ? "" : "es");
}

/* One attempt. `busy` tells whether another may succeed. */
static int try_session(struct replay_gpu *gpu, const struct counters_launch *launch, bool *busy,
                       struct error *error)
{
    int ordinal = (int)replay.ordinal;
    if (!gpu->plan) {
        gpu->plan = plan_new(launch->context, ordinal, METRIC_PER_KERNEL, busy, error);
        if (!gpu->plan)
            return -1;
    }
    CUptiResult result =
        range_begin(&replay.session, gpu->plan, launch->context, launch->kernel_count);
    *busy = result == CUPTI_ERROR_HARDWARE_BUSY;
    return result == CUPTI_SUCCESS ? 0 : metric_access_explain(result, ordinal, error);
}

static void give_up(struct replay_gpu *gpu, const struct error *error)
{
    atomic_store(&gpu->failed, true);
    capture_note(NOTE_WARNING, "--counters is off%s, the timeline is kept: %s",
                 gpu->has_worked ? " from here on" : "", error->text);
}

static bool open_session(struct replay_gpu *gpu, const struct counters_launch *launch)
{
    struct error error;
    bool busy;
    for (int64_t waited_ns = 0; try_session(gpu, launch, &busy, &error) < 0;
         waited_ns += BUSY_POLL_NS) {
        if (!busy || waited_ns >= (gpu->has_worked ? LATER_BUSY_WAIT_NS : FIRST_BUSY_WAIT_NS)) {
            give_up(gpu, &error);
            return false;
        }
        clock_sleep_ns(BUSY_POLL_NS);
    }
    if (!gpu->has_worked)
        warn_of_cost(gpu->plan);
    gpu->has_worked = true;
    return true;
}

static bool synchronize(void)
{
    __typeof__(cuCtxSynchronize) *wait = DRIVER_FUNCTION(cuCtxSynchronize);
    return wait && wait() == CUDA_SUCCESS;
}

static void release(void)
{
    sampling_set_paused(replay.ordinal, false);
    pthread_mutex_unlock(&replay.lock);
}

struct timespec replay_deadline(void)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += IDLE_WAIT_S;
    return deadline;
}

void replay_stop_waiting(uint32_t ordinal)
{
    atomic_store(&replay.gpus[ordinal].failed, true);
    capture_note(
        NOTE_WARNING,
        "--counters is off from here on, the timeline is kept: a replay needs an idle GPU, "
        "and earlier work did not end in %d s; select launches that do not overlap "
        "communication or a persistent kernel",
        IDLE_WAIT_S);
}

bool replay_begin(const struct counters_launch *launch, uint32_t ordinal,
                  const struct timespec *deadline)
{
    /*
     * CUPTI would wait for earlier work too, but under our lock. That work may be a collective
     * whose peer is launched by a thread that needs the lock first.
     */
    CUresult idle = idle_wait(launch->context, deadline);
    if (idle == CUDA_ERROR_TIMEOUT)
        replay_stop_waiting(ordinal);
    else if (idle != CUDA_SUCCESS)
        capture_note(NOTE_WARNING, "no counters for a launch after a CUDA error in its context");
    if (idle != CUDA_SUCCESS)
        return false;
    struct replay_gpu *gpu = &replay.gpus[ordinal];
    pthread_mutex_lock(&replay.lock);
    replay.ordinal = ordinal;
    replay.kernel_count = launch->kernel_count;
    replay.is_graph = launch->is_graph;
    sampling_set_paused(ordinal, true);
    if (!atomic_load(&gpu->failed) && open_session(gpu, launch)) {
        const struct device *device = devices_get(ordinal);
        replay.entry = device ? ledger_open(launch, device, gpu->plan) : NULL;
        if (replay.entry)
            return true;
        size_t measured_count;
        (void)range_end(&replay.session, 0, NULL, &measured_count);
        capture_note(NOTE_WARNING, "no counters for a launch: out of memory");
    }
    release();
    return false;
}

/* A failed replay costs its kernels their times, so what failed once is not tried again. */
static void handle_failure(CUptiResult result, size_t measured_count)
{
    struct replay_gpu *gpu = &replay.gpus[replay.ordinal];
    struct error error;
    if (result != CUPTI_SUCCESS) {
        metric_access_explain(result, (int)replay.ordinal, &error);
    } else if (replay.is_graph) {
        atomic_store(&gpu->graphs_failed, true);
        capture_note(NOTE_WARNING,
                     "no counters for graphs from here on: CUPTI measured %zu kernels in a graph "
                     "of %zu, so values could land on the wrong one; launch them without the graph",
                     measured_count, replay.kernel_count);
        return;
    } else {
        error_set(&error,
                  "CUPTI measured %zu kernels for one launch, so values could land on the wrong "
                  "one: try another release of CUPTI (--cupti)",
                  measured_count);
    }
    give_up(gpu, &error);
}

void replay_end(bool launched)
{
    /* The kernels are placed before this moment, so it should not include the decoding. */
    bool finished = launched && synchronize();
    int64_t end_ns = clock_boot_ns();
    size_t measured_count;
    CUptiResult result = range_end(&replay.session, replay.kernel_count,
                                   ledger_values(replay.entry), &measured_count);
    bool measured = result == CUPTI_SUCCESS && measured_count == replay.kernel_count;
    if (launched)
        ledger_close(replay.entry, measured && finished, end_ns);
    else
        ledger_cancel(replay.entry);

    if (launched && !finished)
        capture_note(NOTE_WARNING, "no counters for a launch that ended in a CUDA error");
    else if (launched && !measured)
        handle_failure(result, measured_count);
    release();
}
