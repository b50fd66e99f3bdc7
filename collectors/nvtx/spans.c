#include "collectors/nvtx/spans.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/hash.h"
#include "collectors/capture.h"
#include "collectors/capture_state.h"
#include "collectors/nvtx/match.h"
#include "formats/event_pack.h"
#include "formats/spool/append.h"

enum {
    MAX_OPEN_SPANS = 1 << 18
};

struct span {
    uint64_t id;
    uint32_t domain_id;
    unsigned match;
    bool recorded;
    uint32_t file;       /* in which it was recorded */
    struct event *begin; /* kept only where there are windows */
    UT_hash_handle hh;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct span *open_spans;
static struct appender appender;
static _Atomic uint64_t last_id;

void spans_lock(void)
{
    pthread_mutex_lock(&lock);
}

void spans_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static bool spans_append(struct event *event, enum record_type type)
{
    if (!appender.spool)
        append_init(&appender, capture_state.spool, 0);
    if (type == RECORD_NOW_EVENT)
        event->start_ns = clock_ticks(appender.counter_clock);
    return append_event(&appender, event, type, 1);
}

static void span_record(struct span *span, struct event *begin, enum record_type type)
{
    span->file = capture_state.file;
    span->recorded = spans_append(begin, type);
}

static bool span_is_in_file(const struct span *span)
{
    return span->recorded && span->file == capture_state.file;
}

static void span_free(struct span *span)
{
    match_count(NULL, span->match, -1);
    free(span->begin);
    free(span);
}

static bool spans_add(struct span *span, struct event *begin)
{
    spans_lock();
    if (HASH_COUNT(open_spans) < MAX_OPEN_SPANS)
        HASH_ADD(hh, open_spans, id, sizeof span->id, span);
    bool added = span->hh.tbl;
    if (added && capture_recording())
        span_record(span, begin, RECORD_NOW_EVENT);
    spans_unlock();
    return added;
}

uint64_t spans_start(struct event *begin)
{
    begin->range.id = ++last_id;
    if (!capture_begin())
        return begin->range.id;
    int saved_errno = errno;
    begin->tid = capture_thread_id();
    struct span *span = malloc(sizeof *span);
    if (span) {
        *span = (struct span){.id = begin->range.id,
                              .domain_id = begin->range.domain_id,
                              .match = capture_state.matching ? match_name(begin->name) : 0,
                              .begin = capture_state.windowed ? event_clone(begin) : NULL};
        match_count(NULL, span->match, 1);
    }
    if (!span || !spans_add(span, begin)) {
        if (capture_recording())
            capture_loss("too many NVTX start/end ranges were open (is an end missing?)", 1);
        if (span)
            span_free(span);
    }
    errno = saved_errno;
    return begin->range.id;
}

void spans_end(uint64_t id)
{
    int saved_errno = errno;
    struct span *span;
    spans_lock();
    HASH_FIND(hh, open_spans, &id, sizeof id, span);
    if (span) {
        HASH_DEL(open_spans, span);
        struct event finish = {.kind = EVENT_RANGE,
                               .phase = EVENT_FINISH,
                               .tid = capture_thread_id(),
                               .device = EVENT_NO_DEVICE,
                               .range = {.id = id, .domain_id = span->domain_id}};
        if (span_is_in_file(span))
            spans_append(&finish, RECORD_NOW_EVENT);
    }
    spans_unlock();
    if (span)
        span_free(span);
    errno = saved_errno;
}

void spans_carry_in(int64_t opened_ns)
{
    spans_lock();
    for (struct span *span = open_spans; span; span = span->hh.next) {
        if (!span->begin || span_is_in_file(span))
            continue;
        span->begin->flags |= EVENT_CARRIED;
        span->begin->start_ns = span->begin->end_ns = opened_ns;
        span_record(span, span->begin, RECORD_EVENT);
    }
    spans_unlock();
}

void spans_forget_spool(void)
{
    appender = (struct appender){0};
}
