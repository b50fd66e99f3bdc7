#include "formats/perfetto/frame.h"

#include <libdeflate.h>

#include "formats/perfetto/schema.h"

static uint32_t frame_checksum(uint64_t version, struct wire mark, struct wire compressed)
{
    uint32_t checksum = libdeflate_crc32((uint32_t)version, mark.at, wire_size(mark));
    return libdeflate_crc32(checksum, compressed.at, wire_size(compressed));
}

void frame_write(struct buffer *block, struct wire mark, struct wire compressed)
{
    /* Two messages, because one would be packed in the order of its numbers: header last. */
    Trace__BlockHeader header = {MESSAGE(block_header), .signature = "gpuprof",
                                 .version = SCHEMA_VERSION,
                                 .checksum = frame_checksum(SCHEMA_VERSION, mark, compressed),
                                 .mark = BYTES(mark.at, wire_size(mark))};
    Trace__BlockBody body = {MESSAGE(block_body),
                             .compressed_packets = BYTES(compressed.at, wire_size(compressed))};
    size_t size =
        trace__block_header__get_packed_size(&header) + trace__block_body__get_packed_size(&body);
    uint8_t prefix[1 + WIRE_VARINT_LIMIT] = {FRAME_PACKET_TAG};
    buffer_add(block, prefix, (size_t)(wire_put_varint(prefix + 1, size) - prefix));
    uint8_t *target = buffer_extend(block, size);
    if (target)
        trace__block_body__pack(&body, target + trace__block_header__pack(&header, target));
}

size_t frame_size(struct wire start)
{
    const uint8_t *first = start.at;
    uint64_t size;
    if (!wire_size(start) || *start.at++ != FRAME_PACKET_TAG || !wire_varint(&start, &size))
        return 0;
    if (size < FRAME_SIGNATURE_SIZE || size > FRAME_SIZE_LIMIT ||
        wire_size(start) < FRAME_SIGNATURE_SIZE ||
        memcmp(start.at, FRAME_SIGNATURE, FRAME_SIGNATURE_SIZE) != 0)
        return 0;
    return (size_t)(start.at - first) + size;
}

bool frame_parse(struct wire block, struct frame *frame)
{
    *frame = (struct frame){.mark = {block.at, block.at}};
    struct wire_field packet, field;
    bool whole = wire_next(&block, &packet);
    while (wire_size(packet.bytes)) {
        bool read = wire_next(&packet.bytes, &field);
        if (field.tag == WIRE_TAG(50, WIRE_BYTES))
            frame->compressed = field.bytes;
        if (!read)
            return false;
        if (field.tag == WIRE_TAG(2041, WIRE_VARINT))
            frame->version = field.number;
        else if (field.tag == WIRE_TAG(2042, WIRE_FIXED32))
            frame->checksum = (uint32_t)field.number;
        else if (field.tag == WIRE_TAG(2043, WIRE_BYTES))
            frame->mark = field.bytes;
    }
    return whole && wire_size(frame->compressed);
}

bool frame_is_intact(const struct frame *frame)
{
    return frame->checksum == frame_checksum(frame->version, frame->mark, frame->compressed);
}
