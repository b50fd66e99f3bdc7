/* The buffers that CUPTI writes its records into, and their way back. Any thread may call. */
#pragma once

#include "base/error.h"

/* Registers the buffer callbacks. */
int buffers_start(struct error *error);

/* Submits all records of finished work. Not from a buffer or resource callback. */
void buffers_flush(void);

/* The last flush: unfinished work loses its times, and records that never came are counted. */
void buffers_finish(void);
