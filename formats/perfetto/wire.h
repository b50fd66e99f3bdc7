/*
 * Protobuf's wire format. Readers walk fields in place, safely on any bytes: protobuf-c's unpacking
 * allocates for every message, which alone would take longer than all the rest of a report.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "base/macros.h"

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
    WIRE_FIXED32 = 5
};

/* A field's number and type, as a case label. */
#define WIRE_TAG(number, type) ((number) << 3 | (type))

struct wire {
    const uint8_t *at, *end;
};

struct wire_field {
    uint64_t tag;
    uint64_t number;   /* the value; of WIRE_BYTES, the length that it claims */
    struct wire bytes; /* of WIRE_BYTES; what there is of them, if they are cut */
};

static inline size_t wire_size(struct wire wire)
{
    return (size_t)(wire.end - wire.at);
}

static ALWAYS_INLINE bool wire_varint(struct wire *wire, uint64_t *value)
{
    if (LIKELY(wire->at != wire->end && *wire->at < 0x80)) {
        *value = *wire->at++;
        return true;
    }
    if (wire_size(*wire) >= 2 && wire->at[1] < 0x80) {
        *value = (uint64_t)(wire->at[0] & 0x7f) | (uint64_t)wire->at[1] << 7;
        wire->at += 2;
        return true;
    }
    *value = 0;
    for (unsigned shift = 0; wire->at != wire->end && shift < 64; shift += 7) {
        uint8_t byte = *wire->at++;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

#define WIRE_VARINT_LIMIT 10

/* Writes up to WIRE_VARINT_LIMIT bytes, and returns their end. */
static inline uint8_t *wire_put_varint(uint8_t *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    return at;
}

/*
 * Puts the length of `contents` in the one byte left before them, moving them up if it takes more.
 * Returns their end.
 */
static inline uint8_t *wire_put_length(uint8_t *contents, size_t size)
{
    if (LIKELY(size < 0x80)) {
        contents[-1] = (uint8_t)size;
        return contents + size;
    }
    uint8_t length[WIRE_VARINT_LIMIT];
    memmove(contents - 1 + (wire_put_varint(length, size) - length), contents, size);
    return wire_put_varint(contents - 1, size) + size;
}

static inline bool wire_fixed(struct wire *wire, size_t size, uint64_t *value)
{
    if (wire_size(*wire) < size)
        return false;
    *value = 0;
    for (size_t i = 0; i < size; i++)
        *value |= (uint64_t)*wire->at++ << 8 * i;
    return true;
}

/* False at the end, and at a field that is malformed or cut. */
static ALWAYS_INLINE bool wire_next(struct wire *wire, struct wire_field *field)
{
    *field = (struct wire_field){0};
    if (wire->at == wire->end || !wire_varint(wire, &field->tag))
        return false;
    unsigned type = field->tag & 7;
    if (type == WIRE_VARINT)
        return wire_varint(wire, &field->number);
    if (type == WIRE_BYTES) {
        if (!wire_varint(wire, &field->number))
            return false;
        field->bytes.at = wire->at;
        wire->at += MIN(field->number, wire_size(*wire));
        field->bytes.end = wire->at;
        return wire_size(field->bytes) == field->number;
    }
    return (type == WIRE_FIXED64 || type == WIRE_FIXED32) &&
           wire_fixed(wire, type == WIRE_FIXED64 ? 8 : 4, &field->number);
}
