#include "formats/read/spill.h"

#include <unistd.h>

#include "base/file.h"
#include "formats/perfetto/wire.h"

enum {
    HEAD_LIMIT = 5 * WIRE_VARINT_LIMIT,
    WRITE_BYTES = 128 * 1024
};

static int spill_failed(struct error *error)
{
    return error_errno(error, "cannot sort the events in %s (set TMPDIR to a folder with room)",
                       file_temporary_folder());
}

int spill_begin_run(struct spill *spill, struct spill_run *run, struct error *error)
{
    *run = (struct spill_run){.offset = spill->size_bytes};
    if (spill->fd < 0 && (spill->fd = file_open_scratch()) < 0)
        return spill_failed(error);
    return 0;
}

static int spill_write(struct spill *spill, struct error *error)
{
    if (file_write(spill->fd, spill->pending.data, spill->pending.size) != 0)
        return spill_failed(error);
    spill->size_bytes += spill->pending.size;
    spill->pending.size = 0;
    return 0;
}

int spill_add(struct spill *spill, struct spill_run *run, const struct sort_record *record,
              struct error *error)
{
    size_t count = sort_record_words(record);
    uint8_t *at = buffer_extend(&spill->pending, HEAD_LIMIT + count * WIRE_VARINT_LIMIT);
    if (!at)
        return error_no_memory(error);
    uint64_t start_ns = (uint64_t)record->start_ns;
    at = wire_put_varint(at, start_ns - run->last_start_ns);
    at = wire_put_varint(at, (uint64_t)record->end_ns - start_ns);
    at = wire_put_varint(at, record->order ^ run->last_order);
    at = wire_put_varint(at, record->template);
    at = wire_put_varint(at, record->which);
    for (size_t i = 0; i < count; i++)
        at = wire_put_varint(at, record->words[i]);
    run->last_start_ns = start_ns;
    run->last_order = record->order;
    spill->pending.size = (size_t)(at - (uint8_t *)spill->pending.data);
    return spill->pending.size < WRITE_BYTES ? 0 : spill_write(spill, error);
}

int spill_end_run(struct spill *spill, struct spill_run *run, struct error *error)
{
    int status = spill_write(spill, error);
    *run = (struct spill_run){.offset = run->offset, .end = spill->size_bytes};
    return status;
}

/* Brings `needed` bytes into memory, or all that the run has left. */
static int spill_fill(const struct spill *spill, struct spill_run *run, size_t needed,
                      size_t ahead_bytes, struct error *error)
{
    size_t held = run->bytes.size - run->used;
    if (LIKELY(held >= needed) || run->offset == run->end)
        return 0;
    if (held)
        memmove(run->bytes.data, run->bytes.data + run->used, held);
    run->bytes.size = held;
    run->used = 0;
    size_t size = MIN(MAX(needed, ahead_bytes) - held, run->end - run->offset);
    void *target = buffer_extend(&run->bytes, size);
    if (!target)
        return error_no_memory(error);
    if (file_read_at(spill->fd, target, size, run->offset) != 0)
        return spill_failed(error);
    run->offset += size;
    return 0;
}

static inline uint64_t spill_take(struct spill_run *run)
{
    const uint8_t *bytes = (const uint8_t *)run->bytes.data;
    struct wire wire = {bytes + run->used, bytes + run->bytes.size};
    uint64_t value;
    wire_varint(&wire, &value);
    run->used = (size_t)(wire.at - bytes);
    return value;
}

int spill_read(const struct spill *spill, struct spill_run *run, size_t ahead_bytes,
               struct error *error)
{
    if (spill_fill(spill, run, HEAD_LIMIT, ahead_bytes, error) != 0)
        return -1;
    if (run->used == run->bytes.size)
        return 0;
    struct sort_record head;
    run->last_start_ns += spill_take(run);
    uint64_t start_ns = run->last_start_ns + (uint64_t)run->shift_ns;
    head.start_ns = (int64_t)start_ns;
    head.end_ns = (int64_t)(start_ns + spill_take(run));
    head.order = run->last_order ^= spill_take(run);
    head.template = (uint32_t)spill_take(run);
    head.which = (uint32_t)spill_take(run);

    size_t count = sort_record_words(&head);
    if (spill_fill(spill, run, count * WIRE_VARINT_LIMIT, ahead_bytes, error) != 0)
        return -1;
    run->record.size = 0;
    struct sort_record *record =
        buffer_extend(&run->record, sizeof head + count * sizeof(uint64_t));
    if (!record)
        return error_no_memory(error);
    *record = head;
    for (size_t i = 0; i < count; i++)
        record->words[i] = spill_take(run);
    return 1;
}

void spill_free_run(struct spill_run *run)
{
    buffer_free(&run->bytes);
    buffer_free(&run->record);
}

void spill_free(struct spill *spill)
{
    buffer_free(&spill->pending);
    if (spill->fd >= 0)
        close(spill->fd);
}
