#include "formats/spool/append.h"

#include <errno.h>
#include <sys/prctl.h>

#include "formats/event_pack.h"

void append_init(struct appender *appender, struct spool *spool, uint32_t tid)
{
    *appender = (struct appender){
        .spool = spool, .tid = tid, .counter_clock = spool->header->counter_clock};
}

static void append_seal(struct appender *appender, uint32_t call_open)
{
    if (appender->chunk)
        appender->chunk->commit = appender->used | call_open | COMMIT_SEALED;
}

void append_close(struct appender *appender)
{
    append_seal(appender, appender->call_open);
    append_init(appender, appender->spool, appender->tid);
}

/* The old chunk is kept until there is a new one, as it has the room for the open ranges' ends. */
static bool append_change_chunk(struct appender *appender)
{
    struct spool *spool = appender->spool;
    uint64_t releases = spool->header->release_count + 1;
    uint32_t index;
    if (appender->full_at == releases || !spool_claim(spool, &index)) {
        appender->full_at = releases;
        return false;
    }
    struct chunk *chunk = spool_chunk(spool->header, index);
    chunk->commit = appender->call_open;
    chunk->tid = appender->tid;
    if (!appender->tid || prctl(PR_GET_NAME, chunk->thread_name) != 0)
        chunk->thread_name[0] = '\0';
    if (appender->call_open)
        chunk->call = appender->chunk->call;
    append_seal(appender, 0);
    spool_publish(spool, index);
    appender->chunk = chunk;
    appender->used = 0;
    appender->capacity = CHUNK_CAPACITY;
    return true;
}

bool append_make_room(struct appender *appender, size_t size, uint64_t weight)
{
    int saved_errno = errno;
    bool made = appender->held + size <= CHUNK_CAPACITY && append_change_chunk(appender);
    if (!made)
        atomic_fetch_add_explicit(&appender->spool->header->lost_count, weight,
                                  memory_order_relaxed);
    errno = saved_errno;
    return made;
}

static bool append_packed(struct appender *appender, const struct event *event,
                          enum record_type type, uint32_t hold, uint64_t weight)
{
    size_t size = sizeof(struct record) + event_packed_size(event);
    if (!append_has_room(appender, size + hold, weight))
        return false;
    struct record *record = append_place(appender);
    *record = (struct record){.type = (uint16_t)type, .size = (uint16_t)size};
    event_pack(event, record + 1);
    appender->held += hold;
    append_commit(appender, size);
    return true;
}

bool append_event(struct appender *appender, const struct event *event, enum record_type type,
                  uint64_t weight)
{
    return append_packed(appender, event, type, 0, weight);
}

bool append_begin(struct appender *appender, const struct event *event, enum record_type type)
{
    return append_packed(appender, event, type, sizeof(struct range_record), 1);
}

void append_call_abandon(struct appender *appender)
{
    append_call_exit(appender, &(struct call_outcome){0});
}

size_t append_call_error(struct call_record *call, const char *error)
{
    char *text = call->text + call->name_size + 1;
    size_t size = strnlen(error, SPOOL_CALL_TEXT - 1);
    memcpy(text, error, size);
    text[size] = '\0';
    return size;
}
