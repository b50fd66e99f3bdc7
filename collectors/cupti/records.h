/* CUPTI's activity records as final events: in trace time, with their verdict and launch number. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/*
 * Submits the records of a buffer that CUPTI was given at trace time `requested_ns`. What cannot be
 * read is counted as lost. Calls no CUDA function; any thread may call.
 */
void records_submit(uint8_t *buffer, size_t size_bytes, int64_t requested_ns);
