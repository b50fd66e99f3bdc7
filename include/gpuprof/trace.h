/* The statistics of a trace file: gpuprof's own, PyTorch profiler JSON, or an nsys SQLite export.
 */
#ifndef GPUPROF_TRACE_H
#define GPUPROF_TRACE_H

#include "gpuprof/bandwidth.h"
#include "gpuprof/benchmark.h"
#include "gpuprof/gc.h"

/* Like the flags of `gpuprof report`. NULL leaves one unset. */
struct gpuprof_trace_options {
    size_t size;
    const char *frame_glob, *frame_kernel_glob; /* at most one of these */
    const char *draw_glob;
};

struct gpuprof_trace;

/* Reads a whole file, or a folder of them. `options` may be NULL. Damage is a warning. */
GPUPROF_API struct gpuprof_trace *gpuprof_trace_open(const char *path,
                                                     const struct gpuprof_trace_options *options);
GPUPROF_API void gpuprof_trace_free(struct gpuprof_trace *trace);

/* Whether every process finished in order, and nothing was lost. */
GPUPROF_API bool gpuprof_trace_is_complete(const struct gpuprof_trace *trace);
/* The warnings in turn, then NULL. */
GPUPROF_API const char *gpuprof_trace_warning(const struct gpuprof_trace *trace, size_t index);

/* These belong to the trace, and never fail. Clone one to change it or to keep it. */
GPUPROF_API const struct gpuprof_bandwidth *
gpuprof_trace_bandwidth(const struct gpuprof_trace *trace);
GPUPROF_API const struct gpuprof_benchmark *
gpuprof_trace_benchmark(const struct gpuprof_trace *trace);
GPUPROF_API const struct gpuprof_gc_stats *
gpuprof_trace_gc_stats(const struct gpuprof_trace *trace);

#endif
