/*
 * From CUPTI's clock, which is the wall clock and so can step, to trace time. The two differ by an
 * offset that holds for an era, and a record is converted by the era that it falls into.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define ERAS_LIMIT 32

struct era {
    int64_t offset_ns;         /* trace time less CUPTI's */
    int64_t first_ns, last_ns; /* the trace times between which that offset was seen */
};

/* A plain value, oldest era first. Zeroed is empty. */
struct eras {
    struct era items[ERAS_LIMIT];
    size_t count;
};

/* Adds a reading of both clocks, which is no older than the last. */
void eras_observe(struct eras *eras, int64_t trace_ns, int64_t cupti_ns);

/*
 * Converts a time from before the last reading; 0 if it fits no era. After a step back two eras
 * can fit, and then the first time from `earliest_ns` on is taken.
 */
int64_t eras_convert(const struct eras *eras, uint64_t cupti_ns, int64_t earliest_ns);

/* Starts the process's own eras, from CUPTI's present time or 0. */
void eras_start(uint64_t cupti_ns);
/* Reads both clocks into it, and returns the trace time. `copy` may be NULL. Any thread may call.
 */
int64_t eras_read(struct eras *copy);
