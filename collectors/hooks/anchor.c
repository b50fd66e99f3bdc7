#include "collectors/hooks/anchor.h"

#include "base/clock.h"
#include "base/macros.h"

/* A float of this many milliseconds is still exact to 8 ns. */
#define ANCHOR_LIFE_NS (100 * NS_PER_MS)
/* Our stream may share a hardware queue with a busy one. */
#define ANCHOR_PATIENCE_NS (200 * NS_PER_US)
#define ANCHOR_ROUNDS 3

bool anchor_between(CUevent start, CUevent end, int64_t *duration_ns)
{
    float elapsed_ms;
    if (place_driver()->cuEventElapsedTime(&elapsed_ms, start, end) != CUDA_SUCCESS)
        return false;
    *duration_ns = (int64_t)((double)elapsed_ms * (double)NS_PER_MS);
    return true;
}

bool anchor_time_of(const struct anchor *anchor, CUevent event, int64_t *time_ns)
{
    int64_t after_anchor_ns;
    if (!anchor->time_ns || !anchor_between(anchor->event, event, &after_anchor_ns))
        return false;
    *time_ns = anchor->time_ns + after_anchor_ns;
    return true;
}

static bool anchor_create(struct anchor *anchor)
{
    const struct place_driver *cuda = place_driver();
    return (anchor->stream || !cuda->cuStreamCreate(&anchor->stream, CU_STREAM_NON_BLOCKING)) &&
           (anchor->event || !cuda->cuEventCreate(&anchor->event, CU_EVENT_DEFAULT)) &&
           (anchor->spare || !cuda->cuEventCreate(&anchor->spare, CU_EVENT_DEFAULT));
}

static bool anchor_await(CUevent event, int64_t deadline_ns)
{
    for (;;) {
        bool late = clock_boot_ns() > deadline_ns;
        CUresult result = place_driver()->cuEventQuery(event);
        if (result != CUDA_ERROR_NOT_READY || late)
            return result == CUDA_SUCCESS;
    }
}

/*
 * A new event passes between the two host times around it. Within those, it keeps the time that the
 * old anchor gives it: so the clock follows the GPU's drift, and does not jump at each move.
 */
static bool anchor_move(struct anchor *anchor)
{
    int64_t earliest_ns = clock_boot_ns();
    if (place_driver()->cuEventRecord(anchor->spare, anchor->stream) != CUDA_SUCCESS)
        return false;
    int64_t time_ns = clock_boot_ns();
    if (!anchor_await(anchor->spare, time_ns + ANCHOR_PATIENCE_NS))
        return false;
    int64_t latest_ns = clock_boot_ns();
    anchor_time_of(anchor, anchor->spare, &time_ns);

    CUevent passed = anchor->spare;
    anchor->spare = anchor->event;
    anchor->event = passed;
    anchor->time_ns = MIN(MAX(time_ns, earliest_ns), latest_ns);
    return true;
}

void anchor_refresh(struct anchor *anchor)
{
    if ((anchor->time_ns && clock_boot_ns() - anchor->time_ns < ANCHOR_LIFE_NS) ||
        !anchor_create(anchor))
        return;
    /* A round in which the thread was preempted has wide bounds, which the others narrow. */
    for (int round = 0; round < ANCHOR_ROUNDS && anchor_move(anchor); round++)
        continue;
}
