#include "collectors/live_memory.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/macros.h"
#include "collectors/capture_state.h"

/* Twice the period of the collector's flush. */
#define LEVEL_DELAY_NS (500 * NS_PER_MS)

struct allocation {
    struct allocation_key {
        uint64_t address;
        uint64_t is_handle; /* virtual memory's handles are not addresses */
    } key;
    int balance; /* allocations minus releases: below 0 if a release was delivered first */
    bool recorded;
    uint32_t device;
    struct event_memory memory;
    UT_hash_handle hh;
};

struct level_change {
    int64_t time_ns, bytes;
    uint32_t device;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tracker {
    struct allocation *live;
    int64_t opened_ns, closed_ns; /* of the last window */
    struct level_change *changes;
    size_t change_count, change_capacity;
    int64_t drawn_ns, level_bytes[RUN_TABLE_DEVICES];
} tracker;

static void live_memory_record(const struct event *event)
{
    const struct event_memory *memory = &event->memory;
    capture_append(event);
    if (event_memory_on_device(memory->kind) && event->device < RUN_TABLE_DEVICES &&
        ARRAY_RESERVE(tracker.changes, tracker.change_capacity, tracker.change_count + 1))
        tracker.changes[tracker.change_count++] = (struct level_change){
            event->start_ns, (int64_t)memory->bytes * (memory->release ? -1 : 1), event->device};
}

static void live_memory_carry_in(struct allocation *allocation)
{
    allocation->recorded = true;
    live_memory_record(&(struct event){.kind = EVENT_MEMORY,
                                       .flags = EVENT_CARRIED,
                                       .device = allocation->device,
                                       .start_ns = tracker.opened_ns,
                                       .end_ns = tracker.opened_ns,
                                       .memory = allocation->memory});
}

static struct allocation *live_memory_find(const struct event_memory *memory)
{
    struct allocation_key key = {memory->address, memory->source == SOURCE_VIRTUAL};
    struct allocation *allocation;
    HASH_FIND(hh, tracker.live, &key, sizeof key, allocation);
    /* A release of unknown size and address is of something that was never seen. */
    if (allocation || (memory->release && !memory->bytes) ||
        !(allocation = calloc(1, sizeof *allocation)))
        return allocation;
    allocation->key = key;
    HASH_ADD(hh, tracker.live, key, sizeof key, allocation);
    if (allocation->hh.tbl)
        return allocation;
    free(allocation);
    return NULL;
}

/* An allocation and its release are recorded together or not at all, so that the levels balance. */
static void live_memory_follow(struct allocation *allocation, struct event *event, bool in_window)
{
    struct event_memory *memory = &event->memory;
    bool pairs = memory->release ? allocation->balance > 0 : allocation->balance < 0;
    if (memory->release && pairs && !memory->bytes) {
        memory->bytes = allocation->memory.bytes;
        memory->kind = allocation->memory.kind;
        event->device = allocation->device;
    }
    if (!memory->release) {
        allocation->device = event->device;
        allocation->memory = *memory;
    }
    if (!pairs)
        allocation->recorded = in_window;
    if (allocation->recorded || in_window) {
        if (!memory->release && event->start_ns < tracker.opened_ns && capture_state.windowed)
            live_memory_carry_in(allocation);
        else
            live_memory_record(event);
    } else if (!pairs && !memory->release && tracker.closed_ns == INT64_MAX) {
        live_memory_carry_in(allocation);
    }
    allocation->balance += memory->release ? -1 : 1;
    if (allocation->balance == 0) {
        HASH_DEL(tracker.live, allocation);
        free(allocation);
    }
}

static bool live_memory_in_window(const struct event *event)
{
    return !capture_state.windowed ||
           (event->start_ns >= tracker.opened_ns && event->start_ns < tracker.closed_ns);
}

void live_memory_release_device(struct event *release)
{
    int saved_errno = errno;
    struct allocation *each, *following;
    pthread_mutex_lock(&lock);
    HASH_ITER(hh, tracker.live, each, following)
    {
        if (each->device != release->device || each->balance <= 0 ||
            each->memory.source != SOURCE_PLAIN)
            continue;
        release->memory = each->memory;
        release->memory.release = true;
        live_memory_follow(each, release, live_memory_in_window(release));
    }
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
}

void live_memory_add(const struct event *event)
{
    int saved_errno = errno;
    struct event completed = *event;
    pthread_mutex_lock(&lock);
    bool in_window = live_memory_in_window(event);
    struct allocation *allocation = live_memory_find(&event->memory);
    if (allocation)
        live_memory_follow(allocation, &completed, in_window);
    else if (in_window)
        live_memory_record(event);
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
}

void live_memory_set_window(bool open, int64_t now_ns)
{
    pthread_mutex_lock(&lock);
    tracker.closed_ns = open ? INT64_MAX : now_ns;
    if (open) {
        tracker.opened_ns = now_ns;
        for (struct allocation *each = tracker.live; each; each = each->hh.next)
            if (!each->recorded && each->balance > 0)
                live_memory_carry_in(each);
    }
    pthread_mutex_unlock(&lock);
}

static int compare_changes(const void *a, const void *b)
{
    const struct level_change *first = a, *second = b;
    return (first->time_ns > second->time_ns) - (first->time_ns < second->time_ns);
}

static void live_memory_draw_until(int64_t limit_ns)
{
    size_t drawn = 0;
    if (!tracker.change_count)
        return;
    qsort(tracker.changes, tracker.change_count, sizeof *tracker.changes, compare_changes);
    for (; drawn < tracker.change_count && tracker.changes[drawn].time_ns <= limit_ns; drawn++) {
        const struct level_change *change = &tracker.changes[drawn];
        int64_t level = tracker.level_bytes[change->device] += change->bytes;
        tracker.drawn_ns = MAX(tracker.drawn_ns, change->time_ns);
        capture_append(&(struct event){.kind = EVENT_MEMORY_LEVEL,
                                       .device = change->device,
                                       .start_ns = tracker.drawn_ns,
                                       .end_ns = tracker.drawn_ns,
                                       .memory_level = {(uint64_t)MAX(level, 0)}});
    }
    tracker.change_count -= drawn;
    memmove(tracker.changes, tracker.changes + drawn,
            tracker.change_count * sizeof *tracker.changes);
}

void live_memory_draw_levels(bool end_of_file)
{
    pthread_mutex_lock(&lock);
    live_memory_draw_until(end_of_file ? INT64_MAX : clock_boot_ns() - LEVEL_DELAY_NS);
    if (end_of_file) {
        memset(tracker.level_bytes, 0, sizeof tracker.level_bytes);
        tracker.opened_ns = tracker.closed_ns = 0;
        for (struct allocation *each = tracker.live; each; each = each->hh.next)
            each->recorded = false;
    }
    pthread_mutex_unlock(&lock);
}

void live_memory_forget(void)
{
    /* Another thread may have been changing the tables, so they are set aside and not freed. */
    static volatile struct tracker abandoned;
    abandoned = tracker;
    (void)abandoned;
    tracker = (struct tracker){0};
    pthread_mutex_init(&lock, NULL);
}
