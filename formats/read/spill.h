/*
 * The sorter's temporary file: sorted runs of records, as varints. Filling the page cache costs
 * more than packing them does, and TMPDIR may be memory. Not thread-safe.
 */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

struct sort_record {
    int64_t start_ns, end_ns;
    uint64_t order;
    uint32_t template; /* where it starts among the sorter's templates; 0 for none */
    uint32_t which;    /* a bit for each word that follows; without a template, their number */
    uint64_t words[];
};

static inline size_t sort_record_words(const struct sort_record *record)
{
    return record->template ? (size_t)__builtin_popcount(record->which) : record->which;
}

struct spill {
    int fd; /* -1 until the first run */
    uint64_t size_bytes;
    struct buffer pending;
};

/* A stretch of the file, and the part of it that is in memory. */
struct spill_run {
    uint64_t offset, end;
    int64_t shift_ns;                   /* added to the times of each record that is read */
    uint64_t last_start_ns, last_order; /* as stored */
    struct buffer bytes, record;
    size_t used;
};

/* A run is written whole before the next begins. */
int spill_begin_run(struct spill *spill, struct spill_run *run, struct error *error);
int spill_add(struct spill *spill, struct spill_run *run, const struct sort_record *record,
              struct error *error);
int spill_end_run(struct spill *spill, struct spill_run *run, struct error *error);

/* Returns 1 with the next record in `run->record`, 0 after the last, or -1. */
int spill_read(const struct spill *spill, struct spill_run *run, size_t ahead_bytes,
               struct error *error);

void spill_free_run(struct spill_run *run);
void spill_free(struct spill *spill);
