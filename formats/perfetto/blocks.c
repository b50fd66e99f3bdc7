#include "formats/perfetto/blocks.h"

#include <sys/stat.h>

#include "base/file.h"
#include "formats/perfetto/frame.h"

/* Reads the block at `offset`, or leaves `block` empty where no whole one starts. */
static int blocks_read(int fd, uint64_t offset, uint64_t file_size, struct buffer *block,
                       struct error *error)
{
    uint8_t start[FRAME_PREFIX_LIMIT + FRAME_SIGNATURE_SIZE];
    size_t size = MIN(sizeof start, file_size - offset);
    buffer_clear(block);
    if (file_read_at(fd, start, size, offset) != 0)
        return error_errno(error, "cannot read the trace");
    size = frame_size((struct wire){start, start + size});
    if (!size || size > file_size - offset)
        return 0;
    if (!buffer_extend(block, size))
        return error_no_memory(error);
    if (file_read_at(fd, block->data, size, offset) != 0)
        return error_errno(error, "cannot read the trace");
    return 0;
}

int blocks_scan(int fd, blocks_mark_fn *on_mark, void *context, uint64_t *whole_size,
                struct error *error)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return error_errno(error, "cannot read the trace");
    struct buffer block = {0};
    int result = 0;
    *whole_size = 0;
    for (uint64_t offset = 0; offset < (uint64_t)status.st_size; offset += block.size) {
        result = blocks_read(fd, offset, (uint64_t)status.st_size, &block, error);
        if (result != 0 || !block.size)
            break;
        const uint8_t *bytes = (const uint8_t *)block.data;
        struct frame frame;
        /* A damaged block is a torn tail only if no good one follows it. */
        if (!frame_parse((struct wire){bytes, bytes + block.size}, &frame) ||
            !frame_is_intact(&frame))
            continue;
        if (on_mark)
            on_mark(context, frame.mark.at, wire_size(frame.mark));
        *whole_size = offset + block.size;
    }
    buffer_free(&block);
    return result;
}
