/* The benchmark report: GPU time by kind, in milliseconds. Times are plain sums, overlapped or not.
 */
#ifndef GPUPROF_BENCHMARK_H
#define GPUPROF_BENCHMARK_H

#include "gpuprof/common.h"

/* All but compute, which is kept per kernel. Textures are CUDA arrays. */
enum gpuprof_time {
    GPUPROF_TIME_UPLOAD_TEXTURE,
    GPUPROF_TIME_UPLOAD_BUFFER,
    GPUPROF_TIME_DOWNLOAD_TEXTURE,
    GPUPROF_TIME_DOWNLOAD_BUFFER,
    GPUPROF_TIME_OTHER_COPIES,
    GPUPROF_TIME_DRAW
};

struct gpuprof_benchmark;

/* With no times, no memory, and one frame in flight. */
GPUPROF_API struct gpuprof_benchmark *gpuprof_benchmark_new(void);
GPUPROF_API struct gpuprof_benchmark *
gpuprof_benchmark_clone(const struct gpuprof_benchmark *report);
GPUPROF_API void gpuprof_benchmark_free(struct gpuprof_benchmark *report);

/* Each adds to what is there. A time must be finite and not negative. */
GPUPROF_API int gpuprof_benchmark_add_compute(struct gpuprof_benchmark *report, const char *kernel,
                                              double time_ms);
GPUPROF_API int gpuprof_benchmark_add_time(struct gpuprof_benchmark *report, enum gpuprof_time kind,
                                           double time_ms);
GPUPROF_API void gpuprof_benchmark_set_in_flight_frames(struct gpuprof_benchmark *report,
                                                        uint32_t frames);
GPUPROF_API void gpuprof_benchmark_set_used_memory(struct gpuprof_benchmark *report,
                                                   uint64_t bytes);

GPUPROF_API double gpuprof_benchmark_time_ms(const struct gpuprof_benchmark *report,
                                             enum gpuprof_time kind);
GPUPROF_API double gpuprof_benchmark_compute_ms(const struct gpuprof_benchmark *report);
/* Every copy. */
GPUPROF_API double gpuprof_benchmark_memory_ms(const struct gpuprof_benchmark *report);
/* Compute and memory time, and draw time on request. */
GPUPROF_API double gpuprof_benchmark_total_ms(const struct gpuprof_benchmark *report,
                                              bool include_draw);
GPUPROF_API uint32_t gpuprof_benchmark_in_flight_frames(const struct gpuprof_benchmark *report);
/* The peak of device bytes; 0 for a trace that does not record it. */
GPUPROF_API uint64_t gpuprof_benchmark_used_memory(const struct gpuprof_benchmark *report);

/* The kernels, in the order of their first adding. A name lives as long as the report. */
GPUPROF_API size_t gpuprof_benchmark_kernel_count(const struct gpuprof_benchmark *report);
/* Returns the name, or NULL past the last. `time_ms` may be NULL. */
GPUPROF_API const char *gpuprof_benchmark_kernel(const struct gpuprof_benchmark *report,
                                                 size_t index, double *time_ms);

/* The string is for gpuprof_free(). */
GPUPROF_API char *gpuprof_benchmark_to_string(const struct gpuprof_benchmark *report);
GPUPROF_API int gpuprof_benchmark_print(const struct gpuprof_benchmark *report, FILE *stream);
/* Writes the same text to a file, which it creates or overwrites. */
GPUPROF_API int gpuprof_benchmark_store(const struct gpuprof_benchmark *report, const char *path);

#endif
