/* The bandwidth profiler: transfers, and their rates. GB/s is 1e9 bytes a second. */
#ifndef GPUPROF_BANDWIDTH_H
#define GPUPROF_BANDWIDTH_H

#include "gpuprof/common.h"

enum gpuprof_direction {
    GPUPROF_HOST_TO_DEVICE,
    GPUPROF_DEVICE_TO_HOST,
    GPUPROF_DEVICE_TO_DEVICE,
    GPUPROF_HOST_TO_HOST,
    GPUPROF_PEER_TO_PEER,
    GPUPROF_DIRECTION_UNKNOWN /* a trace did not say */
};

struct gpuprof_bandwidth_measurement {
    size_t size;
    enum gpuprof_direction direction;
    uint64_t bytes, elapsed_ns;
    double bandwidth_gbps; /* 0 where no time elapsed */
};

/* `effective` is all bytes over all time; `avg` is the plain mean of the rates. */
struct gpuprof_bandwidth_summary {
    size_t size;
    uint64_t total_transfers, total_bytes;
    double total_time_ms;
    double effective_bandwidth_gbps, avg_bandwidth_gbps, peak_bandwidth_gbps;
    uint64_t directions; /* has bit (1 << direction) for each that was measured */
};

struct gpuprof_direction_summary {
    size_t size;
    enum gpuprof_direction direction;
    uint64_t transfer_count, total_bytes;
    double effective_bandwidth_gbps, avg_bandwidth_gbps, min_bandwidth_gbps, max_bandwidth_gbps;
    double latency_overhead_us; /* the time of the smallest transfer */
};

struct gpuprof_bandwidth;

/* With 3 warm-up and 10 benchmark iterations. These are hints for your loop: nothing is discarded.
 */
GPUPROF_API struct gpuprof_bandwidth *gpuprof_bandwidth_new(void);
GPUPROF_API struct gpuprof_bandwidth *gpuprof_bandwidth_with_iterations(uint32_t warmup,
                                                                        uint32_t benchmark);
GPUPROF_API struct gpuprof_bandwidth *
gpuprof_bandwidth_clone(const struct gpuprof_bandwidth *profiler);
GPUPROF_API void gpuprof_bandwidth_free(struct gpuprof_bandwidth *profiler);
GPUPROF_API uint32_t gpuprof_bandwidth_warmup_iterations(const struct gpuprof_bandwidth *profiler);
GPUPROF_API uint32_t
gpuprof_bandwidth_benchmark_iterations(const struct gpuprof_bandwidth *profiler);

GPUPROF_API int gpuprof_bandwidth_record(struct gpuprof_bandwidth *profiler,
                                         enum gpuprof_direction direction, uint64_t bytes,
                                         uint64_t elapsed_ns);
/* Forgets the measurements, and keeps the iterations. */
GPUPROF_API void gpuprof_bandwidth_clear(struct gpuprof_bandwidth *profiler);

/* The list of measurements, in the order of their recording. */
GPUPROF_API size_t gpuprof_bandwidth_count(const struct gpuprof_bandwidth *profiler);
GPUPROF_API int gpuprof_bandwidth_get(const struct gpuprof_bandwidth *profiler, size_t index,
                                      struct gpuprof_bandwidth_measurement *measurement);

/* All zero without measurements. */
GPUPROF_API int gpuprof_bandwidth_summarize(const struct gpuprof_bandwidth *profiler,
                                            struct gpuprof_bandwidth_summary *summary);
/* Returns 1; or 0, leaving `summary` alone, if the direction has no measurement; or -1. */
GPUPROF_API int gpuprof_bandwidth_summarize_direction(const struct gpuprof_bandwidth *profiler,
                                                      enum gpuprof_direction direction,
                                                      struct gpuprof_direction_summary *summary);

/* The string is for gpuprof_free(). */
GPUPROF_API char *gpuprof_bandwidth_to_string(const struct gpuprof_bandwidth *profiler);
GPUPROF_API int gpuprof_bandwidth_print(const struct gpuprof_bandwidth *profiler, FILE *stream);

/* Such as "host_to_device". */
GPUPROF_API const char *gpuprof_direction_name(enum gpuprof_direction direction);
/* One direction of a PCIe link of generation 1 to 7; 0 for others. */
GPUPROF_API double gpuprof_pcie_peak_gbps(uint32_t generation, uint32_t lanes);
/* From 0 to 1; 0 without a peak. */
GPUPROF_API double gpuprof_bandwidth_utilization(double measured_gbps, double peak_gbps);
/* Latency plus bytes over the rate; infinity for bytes without a rate. */
GPUPROF_API double gpuprof_estimate_transfer_us(uint64_t bytes, double rate_gbps,
                                                double latency_us);

#endif
