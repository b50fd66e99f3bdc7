#include "formats/spool/part.h"

#include "base/macros.h"
#include "formats/event_pack.h"
#include "formats/spool/mark.h"

/* Kept free under a size limit, for the blocks that end the process and the run. */
enum {
    ENDING_BYTES = 3072
};

static void part_set_budget(struct part *part)
{
    if (!part->output.room_bytes)
        return;
    uint64_t room = part->output.room_bytes(part->output.context);
    part->budget_bytes = (int64_t)MIN(room, INT64_MAX) - ENDING_BYTES;
    part->full |= part->budget_bytes <= 0;
}

int part_init(struct part *part, struct spool *spool, struct drain *drain,
              struct part_output output, struct error *error)
{
    *part = (struct part){.spool = spool, .drain = drain, .output = output};
    part->encoder = encoder_new();
    part_set_budget(part);
    return part->encoder ? 0 : error_no_memory(error);
}

void part_free(struct part *part)
{
    if (part->encoder)
        encoder_free(part->encoder);
    buffer_free(&part->mark);
    *part = (struct part){0};
}

static int part_write_block(struct part *part, struct error *error)
{
    const uint8_t *block;
    size_t size;
    if (part->mark.failed)
        return error_no_memory(error);
    if (encoder_take_block(part->encoder, part->mark.data, part->mark.size, &block, &size, error) ||
        part->output.write(part->output.context, block, size, error))
        return -1;
    part->pending_count = 0;
    part_set_budget(part);
    return 0;
}

int part_commit(struct part *part, struct error *error)
{
    mark_start(&part->mark, MARK_CURSORS);
    drain_save_cursors(part->drain, &part->mark);
    if (part_write_block(part, error) != 0)
        return -1;
    drain_release(part->drain);
    return 0;
}

static int part_add(struct part *part, const struct event *event, struct error *error)
{
    if (UNLIKELY(part->full) && event->kind != EVENT_PROCESS) {
        if (event->kind == EVENT_LOSS)
            part->dropped_count += event->loss.count;
        else if (!event_is_description(event) && event->phase != EVENT_FINISH)
            part->dropped_count++;
        return 0;
    }
    if (encoder_add(part->encoder, event, error) != 0)
        return -1;
    part->pending_count++;
    /* An event's packed size overstates what it takes once compressed, so the limit holds. */
    bool spent =
        part->output.room_bytes && (part->budget_bytes -= (int64_t)event_packed_size(event)) <= 0;
    return spent || encoder_block_is_full(part->encoder) ? part_commit(part, error) : 0;
}

static int part_drain(struct part *part, bool last, struct error *error)
{
    struct event event;
    drain_begin(part->drain, last);
    while (drain_next(part->drain, &event))
        if (part_add(part, &event, error) != 0)
            return -1;
    if (part->full)
        drain_release(part->drain);
    return 0;
}

int part_pump(struct part *part, struct error *error)
{
    if (part_drain(part, false, error) != 0)
        return -1;
    /* Chunks of short-lived threads are nearly empty, and would fill the spool before a block. */
    bool hoarding = drain_finished_chunks(part->drain) > part->spool->header->chunk_count / 16;
    return hoarding ? part_commit(part, error) : 0;
}

int part_open(struct part *part, struct error *error)
{
    mark_open(&part->mark, part->spool->header->token, part->spool->path);
    if (part_write_block(part, error) != 0)
        return -1;
    drain_describe_again(part->drain);
    return part_pump(part, error) ? -1 : part_commit(part, error);
}

static int part_add_last(struct part *part, struct event event, struct error *error)
{
    event.process = part->spool->header->process;
    event.device = EVENT_NO_DEVICE;
    event.start_ns = event.end_ns = drain_last_ns(part->drain);
    return encoder_add(part->encoder, &event, error);
}

int part_end(struct part *part, bool in_order, const char *damage, struct error *error)
{
    if (part_drain(part, true, error) != 0)
        return -1;
    if (part->full && !damage)
        damage = "recording stopped when the trace reached --max-size";
    struct event loss = {
        .kind = EVENT_LOSS, .name = "the trace reached --max-size", .loss = {part->dropped_count}};
    struct event note = {.kind = EVENT_NOTE, .name = damage, .note = {NOTE_DAMAGE}};
    if ((part->dropped_count && part_add_last(part, loss, error)) ||
        (damage && part_add_last(part, note, error)) ||
        part_add_last(part, (struct event){.kind = EVENT_END, .end = {in_order}}, error))
        return -1;
    mark_start(&part->mark, MARK_END);
    if (part_write_block(part, error) != 0)
        return -1;
    drain_release(part->drain);
    return 0;
}
