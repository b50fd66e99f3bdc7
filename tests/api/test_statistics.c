#include <math.h>

#include "base/file.h"
#include "gpuprof/gpuprof.h"
#include "tests/support/scene.h"
#include "tests/support/suite.h"

START_TEST(an_empty_profiler_has_default_iterations_and_a_zero_summary)
{
    struct gpuprof_bandwidth *profiler = gpuprof_bandwidth_new();
    struct gpuprof_bandwidth_summary summary = {
        .size = sizeof summary, .total_bytes = 9, .directions = 9};
    struct gpuprof_direction_summary direction = GPUPROF_SIZED(direction);
    ck_assert_int_eq(gpuprof_bandwidth_warmup_iterations(profiler), 3);
    ck_assert_int_eq(gpuprof_bandwidth_benchmark_iterations(profiler), 10);
    ck_assert_int_eq(gpuprof_bandwidth_summarize(profiler, &summary), 0);
    ck_assert(!summary.total_bytes && !summary.directions && summary.avg_bandwidth_gbps == 0);
    ck_assert_int_eq(
        gpuprof_bandwidth_summarize_direction(profiler, GPUPROF_HOST_TO_DEVICE, &direction), 0);
    gpuprof_bandwidth_free(profiler);
}
END_TEST

START_TEST(rates_are_averaged_both_ways_and_a_clone_is_its_own)
{
    struct gpuprof_bandwidth *first = gpuprof_bandwidth_with_iterations(1, 2);
    gpuprof_bandwidth_record(first, GPUPROF_HOST_TO_DEVICE, 90000, 3000);
    gpuprof_bandwidth_record(first, GPUPROF_HOST_TO_DEVICE, 10000, 5000);
    gpuprof_bandwidth_record(first, GPUPROF_PEER_TO_PEER, 5, 0);
    struct gpuprof_bandwidth *profiler = gpuprof_bandwidth_clone(first);
    gpuprof_bandwidth_clear(first);
    ck_assert_int_eq(gpuprof_bandwidth_count(first), 0);
    ck_assert_int_eq(gpuprof_bandwidth_benchmark_iterations(profiler), 2);

    struct gpuprof_direction_summary up = GPUPROF_SIZED(up);
    ck_assert_int_eq(gpuprof_bandwidth_summarize_direction(profiler, GPUPROF_HOST_TO_DEVICE, &up),
                     1);
    ck_assert_double_eq_tol(up.avg_bandwidth_gbps, 16, 1e-6);
    ck_assert_double_eq_tol(up.effective_bandwidth_gbps, 12.5, 1e-6);
    ck_assert_double_eq_tol(up.min_bandwidth_gbps, 2, 1e-6);
    ck_assert_double_eq_tol(up.latency_overhead_us, 5, 1e-6);
    struct gpuprof_bandwidth_summary summary = GPUPROF_SIZED(summary);
    gpuprof_bandwidth_summarize(profiler, &summary);
    ck_assert_double_eq_tol(summary.peak_bandwidth_gbps, 30, 1e-6);
    ck_assert_int_eq(summary.directions, 1 << GPUPROF_HOST_TO_DEVICE | 1 << GPUPROF_PEER_TO_PEER);
    struct gpuprof_bandwidth_measurement last = GPUPROF_SIZED(last);
    ck_assert(gpuprof_bandwidth_get(profiler, 2, &last) == 0 && last.bytes == 5 &&
              last.bandwidth_gbps == 0);
    ck_assert_int_eq(gpuprof_bandwidth_get(profiler, 3, &last), -1);
    ck_assert_int_eq(gpuprof_bandwidth_record(profiler, (enum gpuprof_direction)7, 1, 1), -1);
    gpuprof_bandwidth_free(first);
    gpuprof_bandwidth_free(profiler);
}
END_TEST

START_TEST(link_helpers_give_the_known_figures)
{
    ck_assert_double_eq_tol(gpuprof_pcie_peak_gbps(3, 16), 15.754, 5e-4);
    ck_assert_double_eq_tol(gpuprof_pcie_peak_gbps(4, 16), 31.508, 5e-4);
    ck_assert_double_eq_tol(gpuprof_pcie_peak_gbps(5, 16), 63.015, 5e-4);
    ck_assert_double_eq_tol(gpuprof_pcie_peak_gbps(99, 16), 0, 1e-6);
    ck_assert_double_eq_tol(gpuprof_bandwidth_utilization(40, 20), 1, 1e-6);
    ck_assert_double_eq_tol(gpuprof_bandwidth_utilization(-1, 20), 0, 1e-6);
    ck_assert_double_eq_tol(gpuprof_bandwidth_utilization(NAN, 20), 0, 1e-6);
    ck_assert_double_eq_tol(gpuprof_estimate_transfer_us(1000000, 10, 5), 105, 1e-6);
}
END_TEST

START_TEST(a_struct_from_an_older_header_is_not_overrun)
{
    struct gpuprof_gc_stats stats = {
        .size = sizeof stats, .total_cycles = 1, .total_bytes_collected = 2};
    struct gpuprof_gc_stats older = {.size =
                                         offsetof(struct gpuprof_gc_stats, total_bytes_collected),
                                     .total_bytes_collected = 77};
    ck_assert_int_eq(gpuprof_gc_stats_clone(&older, &stats), 0);
    ck_assert(older.total_cycles == 1 && older.total_bytes_collected == 77);
    ck_assert_int_eq(gpuprof_gc_stats_clone(&(struct gpuprof_gc_stats){0}, &stats), -1);
    ck_assert(strstr(gpuprof_last_error(), "GPUPROF_SIZED"));
}
END_TEST

START_TEST(a_benchmark_report_sums_clones_and_stores)
{
    struct gpuprof_benchmark *first = gpuprof_benchmark_new();
    ck_assert_int_eq(gpuprof_benchmark_in_flight_frames(first), 1);
    gpuprof_benchmark_add_compute(first, "blur\033", 1);
    gpuprof_benchmark_add_compute(first, "blur\033", 2);
    gpuprof_benchmark_add_time(first, GPUPROF_TIME_UPLOAD_TEXTURE, 4);
    gpuprof_benchmark_add_time(first, GPUPROF_TIME_DRAW, 8);
    ck_assert_int_eq(gpuprof_benchmark_add_time(first, GPUPROF_TIME_DRAW, NAN), -1);
    struct gpuprof_benchmark *report = gpuprof_benchmark_clone(first);
    gpuprof_benchmark_free(first);
    ck_assert_int_eq(gpuprof_benchmark_kernel_count(report), 1);
    ck_assert_double_eq_tol(gpuprof_benchmark_total_ms(report, false), 7, 1e-6);
    ck_assert_double_eq_tol(gpuprof_benchmark_total_ms(report, true), 15, 1e-6);

    struct buffer stored = {0};
    char *text = gpuprof_benchmark_to_string(report);
    ck_assert(strstr(text, "3.000 ms    blur\\x1b\n"));
    ck_assert_int_eq(gpuprof_benchmark_store(report, suite_path("report.txt")), 0);
    ck_assert_int_eq(file_read(suite_path("report.txt"), 4096, &stored), 0);
    ck_assert_str_eq(stored.data, text);
    ck_assert_int_eq(gpuprof_benchmark_store(report, suite_path("missing/report.txt")), -1);
    buffer_free(&stored);
    gpuprof_free(text);
    gpuprof_benchmark_free(report);
}
END_TEST

START_TEST(a_trace_gives_all_three)
{
    scene_start();
    scene_malloc(1, 4096, 0);
    scene_range("draw", 5, 10);
    scene_launch("shade", 6, 20, 2000);
    scene_launch("_Z5solvev", 20, 2020, 1000);
    scene_call("cudaMemcpy", 30, 4000);
    scene_copy(COPY_DEVICE_TO_HOST, 4096, 3020, 500);
    scene_free(1, 5000, 10);
    scene_save(suite_path("app.pftrace"));
    struct gpuprof_trace_options options = {.size = sizeof options, .draw_glob = "draw"};
    struct gpuprof_trace *trace = gpuprof_trace_open(suite_path("app.pftrace"), &options);
    ck_assert_msg(trace, "%s", gpuprof_last_error());
    ck_assert(gpuprof_trace_is_complete(trace) && !gpuprof_trace_warning(trace, 0));
    ck_assert_int_eq(gpuprof_bandwidth_count(gpuprof_trace_bandwidth(trace)), 1);
    const struct gpuprof_benchmark *benchmark = gpuprof_trace_benchmark(trace);
    ck_assert_str_eq(gpuprof_benchmark_kernel(benchmark, 0, NULL), "solve()");
    ck_assert_double_eq_tol(gpuprof_benchmark_total_ms(benchmark, false), 1.5, 1e-6);
    ck_assert_double_eq_tol(gpuprof_benchmark_time_ms(benchmark, GPUPROF_TIME_DRAW), 2, 1e-6);
    ck_assert_int_eq(gpuprof_benchmark_used_memory(benchmark), 4096);
    ck_assert_int_eq(gpuprof_trace_gc_stats(trace)->last_gc_time_ns, US(5010));
    gpuprof_trace_free(trace);
    ck_assert_ptr_null(gpuprof_trace_open(suite_path("missing"), NULL));
    ck_assert(strstr(gpuprof_last_error(), "missing"));
}
END_TEST

SUITE(an_empty_profiler_has_default_iterations_and_a_zero_summary,
      rates_are_averaged_both_ways_and_a_clone_is_its_own, link_helpers_give_the_known_figures,
      a_struct_from_an_older_header_is_not_overrun, a_benchmark_report_sums_clones_and_stores,
      a_trace_gives_all_three)
