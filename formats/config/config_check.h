/* Holds a parsed config against config.proto. Any thread may call. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <stdint.h>

#include "formats/config/config_text.h"

/* Whether the fields at the top are a GpuCounterConfig's rather than a TraceConfig's. */
bool config_check_is_counter_config(const struct config_node *root);

/*
 * Checks the names and values of one message's own fields, but not what its messages hold. Fields
 * that only Perfetto reads pass, as do those that a binary file names by number. Returns the field
 * at fault, with the error set, or NULL.
 */
const struct config_node *config_check_fields(const struct config_node *message,
                                              const ProtobufCMessageDescriptor *type,
                                              struct error *error);

/* The value of a checked number, bool or NameBase. */
uint64_t config_check_number(const struct config_node *node);
