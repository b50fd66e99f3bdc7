/*
 * Appends records to a spool. An appender belongs to one thread, and takes no lock, allocates
 * nothing, and makes system calls only when it changes chunks. What finds no room is counted as
 * lost.
 *
 * Room for the end of each open range and call is held back from the start, so a full spool loses
 * whole ranges and calls, and never leaves a begin without its end.
 */
#pragma once

#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "formats/spool/spool.h"

enum {
    APPEND_MAX_OPEN_RANGES = 1024
};

struct appender {
    struct spool *spool;
    struct chunk *chunk; /* or NULL, and then `capacity` is 0 */
    uint32_t used, held, capacity;
    uint32_t call_open; /* COMMIT_CALL_OPEN or 0 */
    uint32_t tid;
    bool counter_clock;
    uint64_t full_at; /* 1 + the spool's release count when a claim last failed */
};

/* For a `tid` of 0, the chunks belong to no thread. */
void append_init(struct appender *appender, struct spool *spool, uint32_t tid);
/* Gives up the chunk. */
void append_close(struct appender *appender);

/* `weight` is how many events are lost if this one is. Times are ticks for RECORD_NOW_EVENT. */
bool append_event(struct appender *appender, const struct event *event, enum record_type type,
                  uint64_t weight);
/* A push/pop range's BEGIN. If it succeeds, append_pop or append_forget_range must follow. */
bool append_begin(struct appender *appender, const struct event *event, enum record_type type);

/* The slow path of the functions below. */
bool append_make_room(struct appender *appender, size_t size, uint64_t weight);

static inline void append_commit(struct appender *appender, size_t size)
{
    appender->used += (uint32_t)size;
    atomic_store_explicit(&appender->chunk->commit, appender->used | appender->call_open,
                          memory_order_release);
}

static inline bool append_has_room(struct appender *appender, size_t size, uint64_t weight)
{
    return LIKELY(appender->used + appender->held + size <= appender->capacity) ||
           append_make_room(appender, size, weight);
}

static inline void *append_place(const struct appender *appender)
{
    return appender->chunk->records + appender->used;
}

static inline size_t append_align(size_t size)
{
    return (size + 7) & ~(size_t)7;
}

/* As append_begin, for a bare name of at most EVENT_TEXT_LIMIT bytes in the default domain. */
static inline bool append_push(struct appender *appender, const char *name, size_t name_size)
{
    size_t size = append_align(sizeof(struct range_record) + name_size + 1);
    if (!append_has_room(appender, size + sizeof(struct range_record), 1))
        return false;
    struct range_record *record = append_place(appender);
    record->head = (struct record){.type = RECORD_PUSH, .size = (uint16_t)size};
    memset((char *)record + size - 8, 0, 8);
    memcpy(record->name, name, name_size);
    record->ticks = clock_ticks(appender->counter_clock);
    appender->held += sizeof *record;
    append_commit(appender, size);
    return true;
}

static inline void append_forget_range(struct appender *appender)
{
    appender->held -= sizeof(struct range_record);
}

static inline void append_pop(struct appender *appender, uint32_t domain_id)
{
    struct range_record *record = append_place(appender);
    record->ticks = clock_ticks(appender->counter_clock);
    record->head = (struct record){RECORD_POP, sizeof *record, domain_id};
    append_forget_range(appender);
    append_commit(appender, sizeof *record);
}

/* An open call waits in the chunk's header, where a drain finds it if the call never returns. */
void append_call_enter(struct appender *appender, const char *name, size_t name_size,
                       enum call_role role, uint64_t correlation);
/* The open call, for the caller to fill in before append_call_exit; or NULL. */
static inline struct call_record *append_open_call(const struct appender *appender)
{
    return appender->call_open ? &appender->chunk->call : NULL;
}
void append_call_exit(struct appender *appender, const char *error);
void append_call_discard(struct appender *appender);
