#include "api/message.h"

#include <stdlib.h>
#include <string.h>

#include "formats/perfetto/wire.h"

void *message_new(const ProtobufCMessageDescriptor *type)
{
    void *message = api_allocated(malloc(type->sizeof_message));
    if (message)
        protobuf_c_message_init(type, message);
    return message;
}

/* In protobuf, merging two messages is decoding one's bytes after the other's. */
static void *message_join(const ProtobufCMessage *first, const ProtobufCMessage *second)
{
    struct buffer bytes = {0};
    config_message_pack(first, &bytes);
    if (second)
        config_message_pack(second, &bytes);
    void *joined = bytes.failed ? api_allocated(NULL)
                                : message_decode(first->descriptor, bytes.data, bytes.size);
    buffer_free(&bytes);
    return joined;
}

void *message_clone(const ProtobufCMessage *message)
{
    return message_join(message, NULL);
}

static void message_free_part(void *message, void *part)
{
    if (part != message)
        free(part);
}

void message_clear(ProtobufCMessage *message)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    ProtobufCAllocator all_but_itself = {.free = message_free_part, .allocator_data = message};
    protobuf_c_message_free_unpacked(message, &all_but_itself);
    protobuf_c_message_init(type, message);
}

bool message_equal(const ProtobufCMessage *a, const ProtobufCMessage *b)
{
    struct buffer bytes = {0};
    config_message_pack(a, &bytes);
    size_t size = bytes.size;
    config_message_pack(b, &bytes);
    bool equal =
        !bytes.failed && bytes.size == 2 * size && memcmp(bytes.data, bytes.data + size, size) == 0;
    buffer_free(&bytes);
    return equal;
}

int message_merge(ProtobufCMessage *message, const ProtobufCMessage *other)
{
    ProtobufCMessage *merged = message_join(message, other);
    if (!merged)
        return -1;
    message_clear(message);
    memcpy(message, merged, merged->descriptor->sizeof_message);
    free(merged);
    return 0;
}

char *message_to_string(const ProtobufCMessage *message)
{
    struct buffer text = {0};
    config_message_print(message, &text);
    return api_take_text(&text);
}

uint8_t *message_encode(const ProtobufCMessage *message, bool delimited, size_t *size)
{
    struct buffer bytes = {0};
    if (delimited) {
        uint8_t prefix[WIRE_VARINT_LIMIT];
        uint8_t *end = wire_put_varint(prefix, protobuf_c_message_get_packed_size(message));
        buffer_add(&bytes, prefix, (size_t)(end - prefix));
    }
    config_message_pack(message, &bytes);
    *size = bytes.failed ? 0 : bytes.size;
    return (uint8_t *)api_take_text(&bytes);
}

void *message_decode(const ProtobufCMessageDescriptor *type, const void *bytes, size_t size)
{
    return config_message_unpack(type, bytes, size, api_error());
}

void *message_decode_delimited(const ProtobufCMessageDescriptor *type, const void *bytes,
                               size_t size, size_t *used)
{
    const uint8_t *start = bytes;
    struct wire wire = {start, size ? start + size : start};
    uint64_t length;
    if (!wire_varint(&wire, &length) || length > wire_size(wire)) {
        error_set(api_error(), "the %s is cut short", type->short_name);
        return NULL;
    }
    void *message = message_decode(type, wire.at, (size_t)length);
    if (message && used)
        *used = (size_t)(wire.at - start) + (size_t)length;
    return message;
}

int message_append(void *items_address, size_t *count, const void *item, size_t item_size)
{
    char *items;
    memcpy(&items, items_address, sizeof items);
    items = api_allocated(reallocarray(items, *count + 1, item_size));
    if (!items)
        return -1;
    memcpy(items + (*count)++ * item_size, item, item_size);
    memcpy(items_address, &items, sizeof items);
    return 0;
}
