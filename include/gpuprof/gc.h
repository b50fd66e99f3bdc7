/*
 * GC statistics: how device memory was reclaimed. A cycle is a run of releases by one process with
 * no allocation, launch, copy or memset between them, and its pause is the host's time in those
 * calls. An allocation that is alive when a cycle ends is promoted, once.
 */
#ifndef GPUPROF_GC_H
#define GPUPROF_GC_H

#include "gpuprof/common.h"

/* A plain value. GPUPROF_SIZED gives the default: no cycle, and all zero. */
struct gpuprof_gc_stats {
    size_t size;
    uint64_t total_cycles, total_bytes_collected, total_objects_collected;
    uint64_t total_gc_time_ns, average_pause_time_ns, max_pause_time_ns;
    double gc_efficiency;           /* bytes collected per millisecond of pause */
    uint64_t young_gen_collections; /* cycles that released no promoted allocation */
    uint64_t old_gen_collections;
    double promotion_rate, reclaim_rate; /* promotions, and bytes, per second of the trace */
    double gc_overhead;                  /* the pauses, as a percentage of the trace's span */
    bool has_last_gc_time;
    uint64_t last_gc_time_ns; /* the last cycle's end, from the first event */
};

/* Like assignment, but also between structs from different releases of this header. */
GPUPROF_API int gpuprof_gc_stats_clone(struct gpuprof_gc_stats *copy,
                                       const struct gpuprof_gc_stats *stats);

/* The string is for gpuprof_free(). */
GPUPROF_API char *gpuprof_gc_stats_to_string(const struct gpuprof_gc_stats *stats);
GPUPROF_API int gpuprof_gc_stats_print(const struct gpuprof_gc_stats *stats, FILE *stream);

#endif
