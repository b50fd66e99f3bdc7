#include "formats/read/foreign.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/macros.h"
#include "base/text.h"

#define BACKWARD_RANGE "autograd::engine"
#define BACKWARD_THREAD "pt_autograd"

/* With tid 0, a process. */
struct foreign_thread {
    uint64_t key;
    uint32_t process, tid;
    bool occurred, backward, has_rank;
    int32_t rank;
    char name[128];
    UT_hash_handle hh;
};

static struct foreign_thread *foreign_find(const struct foreign *foreign, uint32_t process,
                                           uint32_t tid)
{
    uint64_t key = (uint64_t)process << 32 | tid;
    struct foreign_thread *thread;
    HASH_FIND(hh, foreign->threads, &key, sizeof key, thread);
    return thread;
}

static struct foreign_thread *foreign_thread(struct foreign *foreign, uint32_t process,
                                             uint32_t tid)
{
    struct foreign_thread *thread = foreign_find(foreign, process, tid);
    if (thread)
        return thread;
    if (HASH_COUNT(foreign->threads) >= FOREIGN_THREAD_LIMIT) {
        error_set(foreign->error, "it has more than %d threads; record a shorter part",
                  FOREIGN_THREAD_LIMIT);
        return NULL;
    }
    thread = malloc(sizeof *thread);
    if (thread) {
        *thread = (struct foreign_thread){
            .key = (uint64_t)process << 32 | tid, .process = process, .tid = tid};
        HASH_ADD(hh, foreign->threads, key, sizeof thread->key, thread);
        if (thread->hh.tbl)
            return thread;
    }
    free(thread);
    error_no_memory(foreign->error);
    return NULL;
}

static int foreign_notice(struct foreign *foreign, const struct event *event)
{
    struct foreign_thread *thread = foreign->recent;
    if (!thread || thread->process != event->process || thread->tid != event->tid) {
        struct foreign_thread *process = foreign_thread(foreign, event->process, 0);
        thread = process ? foreign_thread(foreign, event->process, event->tid) : NULL;
        if (!thread)
            return -1;
        process->occurred = thread->occurred = true;
        foreign->recent = thread;
    }
    if (event->kind == EVENT_RANGE && event->name && text_starts_with(event->name, BACKWARD_RANGE))
        thread->backward = true;
    return 0;
}

static int foreign_pass(const struct foreign *foreign, const struct event *event)
{
    return foreign->sink->put(foreign->sink->context, event, foreign->error);
}

int foreign_put(struct foreign *foreign, struct event *event)
{
    if (event_is_description(event))
        return foreign_pass(foreign, event);
    event->start_ns = MIN(MAX(event->start_ns, 0), FOREIGN_TIME_LIMIT_NS);
    event->end_ns = MIN(MAX(event->end_ns, event->start_ns), FOREIGN_TIME_LIMIT_NS);
    event->correlation &= (UINT64_C(1) << 40) - 1;
    foreign->last_ns = MAX(foreign->last_ns, event->end_ns);
    foreign->event_count++;
    return foreign_notice(foreign, event) == 0 ? foreign_pass(foreign, event) : -1;
}

int foreign_note(struct foreign *foreign, enum note_level level, const char *format, ...)
{
    char text[sizeof foreign->error->text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct event note = {.kind = EVENT_NOTE,
                         .process = foreign->recent ? foreign->recent->process : 0,
                         .device = EVENT_NO_DEVICE,
                         .start_ns = foreign->last_ns,
                         .name = text,
                         .note.level = level};
    return foreign_put(foreign, &note);
}

bool foreign_has_process(const struct foreign *foreign, uint32_t process)
{
    const struct foreign_thread *found = foreign_find(foreign, process, 0);
    return found && found->occurred;
}

int foreign_name(struct foreign *foreign, uint32_t process, uint32_t tid, const char *name)
{
    struct foreign_thread *thread = foreign_thread(foreign, process, tid);
    if (!thread)
        return -1;
    text_copy(thread->name, sizeof thread->name, name);
    return 0;
}

void foreign_rank(struct foreign *foreign, uint32_t process, int32_t rank)
{
    struct foreign_thread *found = foreign_find(foreign, process, 0);
    if (found) {
        found->has_rank = true;
        found->rank = rank;
    }
}

static int foreign_describe_thread(const struct foreign *foreign,
                                   const struct foreign_thread *thread)
{
    struct event event = {.kind = EVENT_THREAD,
                          .process = thread->process,
                          .tid = thread->tid,
                          .device = EVENT_NO_DEVICE,
                          .name = thread->name};
    if (thread->backward && !text_starts_with(thread->name, BACKWARD_THREAD))
        event.name = BACKWARD_THREAD;
    return event.name[0] ? foreign_pass(foreign, &event) : 0;
}

int foreign_finish(struct foreign *foreign, const struct event_process *common,
                   const char *collector, const char *version)
{
    for (const struct foreign_thread *item = foreign->threads; item; item = item->hh.next) {
        if (!item->occurred)
            continue;
        if (item->tid) {
            if (foreign_describe_thread(foreign, item) != 0)
                return -1;
            continue;
        }
        struct event events[] = {
            {.kind = EVENT_PROCESS,
             .name = item->name[0] ? item->name : NULL,
             .process_info = *common},
            {.kind = EVENT_COLLECTOR, .name = collector, .collector.version = version},
            {.kind = EVENT_END,
             .start_ns = foreign->last_ns,
             .end_ns = foreign->last_ns,
             .end.in_order = true},
        };
        if (!common->pid)
            events[0].process_info.pid = (int32_t)item->process;
        if (item->has_rank)
            events[0].process_info.rank = item->rank;
        for (size_t i = 0; i < COUNT_OF(events); i++) {
            events[i].process = item->process;
            events[i].device = EVENT_NO_DEVICE;
            if (foreign_pass(foreign, &events[i]) != 0)
                return -1;
        }
    }
    return 0;
}

void foreign_free(struct foreign *foreign)
{
    HASH_RELEASE(foreign->threads, free);
    foreign->recent = NULL;
}

enum overhead_type foreign_overhead_type(const char *name)
{
    static const struct {
        const char *part;
        enum overhead_type type;
    } types[] = {
        {"command buffer full", OVERHEAD_COMMAND_BUFFER_FULL},
        {"loading", OVERHEAD_LOADING},
        {"compiler", OVERHEAD_JIT},
        {"buffer", OVERHEAD_PROFILER},
        {"instrumentation", OVERHEAD_PROFILER},
        {"resource", OVERHEAD_PROFILER},
        {"profil", OVERHEAD_PROFILER},
    };
    for (size_t i = 0; name && i < COUNT_OF(types); i++)
        if (strcasestr(name, types[i].part))
            return types[i].type;
    return OVERHEAD_OTHER;
}
