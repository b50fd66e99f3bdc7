/* Operations on any message of config.proto. Any thread may call. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

/* Returns a message to release with config_message_free, or NULL. */
void *config_message_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size,
                            struct error *error);
void config_message_free(void *message);
void config_message_pack(const ProtobufCMessage *message, struct buffer *bytes);

/* Appends protobuf's text format, laid out as by protoc. Unknown fields appear by number. */
void config_message_print(const ProtobufCMessage *message, struct buffer *text);
