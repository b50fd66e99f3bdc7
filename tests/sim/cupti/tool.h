/* What the files of libcupti.so.13 share. */
#pragma once

#include "call.h"

extern struct sim_observer tool_observer;

/* Takes a record in the layout of these headers. Any thread, with or without the model's lock. */
void activity_add(const void *record, size_t size_bytes, uint64_t complete_ns);

/* Turns every kind off. What is buffered stays undelivered. */
void activity_stop(void);
