/* Operations on any message of config.proto. Any thread may call. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

enum {
    CONFIG_VARINT_LIMIT = 10
};

/* Returns the bytes written. */
size_t config_varint_write(uint64_t value, uint8_t bytes[CONFIG_VARINT_LIMIT]);

/* Returns a message to release with config_message_free, or NULL. */
void *config_message_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size,
                            struct error *error);
void config_message_free(void *message);
void config_message_pack(const ProtobufCMessage *message, struct buffer *bytes);

/* Appends protobuf's text format, laid out as by protoc. Unknown fields appear by number. */
void config_message_print(const ProtobufCMessage *message, struct buffer *text);
