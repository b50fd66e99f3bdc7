/*
 * What the public protobuf types share. A message and all it holds come from malloc, as protobuf-c
 * unpacks them, and config_message_free releases it. Failures set the calling thread's error.
 */
#pragma once

#include "api/common.h"
#include "formats/config/config_message.h"

void *message_new(const ProtobufCMessageDescriptor *type);
void *message_clone(const ProtobufCMessage *message);
void message_clear(ProtobufCMessage *message);
bool message_equal(const ProtobufCMessage *a, const ProtobufCMessage *b);
int message_merge(ProtobufCMessage *message, const ProtobufCMessage *other);
char *message_to_string(const ProtobufCMessage *message);

uint8_t *message_encode(const ProtobufCMessage *message, bool delimited, size_t *size);
void *message_decode(const ProtobufCMessageDescriptor *type, const void *bytes, size_t size);
void *message_decode_delimited(const ProtobufCMessageDescriptor *type, const void *bytes,
                               size_t size, size_t *used);

/* Appends a copy of `item` to the repeated field whose pointer is at `items_address`. */
int message_append(void *items_address, size_t *count, const void *item, size_t item_size);
