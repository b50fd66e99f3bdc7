/*
 * The outside of a block: one top-level packet with gpuprof's header and the compressed packets.
 * Any thread may call.
 */
#pragma once

#include "base/buffer.h"
#include "formats/perfetto/wire.h"

/* The header's first field as it is in the file, by which a block is recognised and found. */
#define FRAME_SIGNATURE "\xc2\x7f\x07gpuprof"

enum {
    FRAME_PACKET_TAG = WIRE_TAG(1, WIRE_BYTES),
    FRAME_SIGNATURE_SIZE = sizeof FRAME_SIGNATURE - 1,
    /* Before the signature come the packet's tag and its length. */
    FRAME_PREFIX_LIMIT = 5,
    /* For a block, both as stored and inflated. An ordinary one inflates to 256 KiB. */
    FRAME_SIZE_LIMIT = 16 << 20
};

struct frame {
    uint64_t version;
    uint32_t checksum;
    struct wire mark, compressed;
};

void frame_write(struct buffer *block, struct wire mark, struct wire compressed);

/* The whole size of the block that starts with these bytes, or 0 if none does. */
size_t frame_size(struct wire start);
/* False if the block is cut or malformed; `frame` then has what could be read. */
bool frame_parse(struct wire block, struct frame *frame);
bool frame_is_intact(const struct frame *frame);
