/*
 * Packs a TimedPacket, of which a launch has three: protobuf-c, which visits every field of every
 * message, would take a third of the writer's time. A field that is added to one of the messages
 * packed in timed.c must be added there too. Any thread may call.
 */
#pragma once

#include "formats/perfetto/schema.h"

/* At least the packet's packed size. */
size_t timed_room(const Trace__TimedPacket *packet);
/* Returns the packed size. */
size_t timed_pack(const Trace__TimedPacket *packet, uint8_t *target);
