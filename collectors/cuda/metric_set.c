#include "collectors/cuda/metric_set.h"

#include <string.h>

#include "base/macros.h"

#define OF_ELAPSED ".avg.pct_of_peak_sustained_elapsed"
#define OF_ACTIVE ".avg.pct_of_peak_sustained_active"

/* Where a chip has a _v2, CUPTI calls the plain metric deprecated. */
static const struct metric_set_member basic[] = {
    {METRIC_DURATION, NULL},
    {"sm__cycles_elapsed.max", NULL},
    {"sm__cycles_active.avg", NULL},
    {"sm__inst_executed.sum", NULL},
    {"sm__warps_active" OF_ACTIVE, NULL},
    {"sm__pipe_tensor_cycles_active_v2" OF_ELAPSED, "sm__pipe_tensor_cycles_active" OF_ELAPSED},
    {"dram__bytes_read.sum", "dram__bytes_op_read.sum"},
    {"dram__bytes_write.sum", "dram__bytes_op_write.sum"},
    {"gpu__dram_throughput" OF_ELAPSED, NULL},
    {NULL, NULL},
};

/* Perfetto's GPU Compute tab looks for the names of this set and the next. */
static const struct metric_set_member speed_of_light[] = {
    {METRIC_DURATION, NULL},
    {"sm__throughput" OF_ELAPSED, NULL},
    {"gpu__compute_memory_throughput" OF_ELAPSED, NULL},
    {"gpu__dram_throughput" OF_ELAPSED, NULL},
    {"lts__throughput" OF_ELAPSED, NULL},
    {"l1tex__throughput" OF_ACTIVE, NULL},
    {"gpc__cycles_elapsed.max", NULL},
    {"gpc__cycles_elapsed.avg.per_second", NULL},
    {"dram__cycles_elapsed.avg.per_second", NULL},
    {"sm__cycles_active.avg", NULL},
    {"sm__instruction_throughput" OF_ACTIVE, NULL},
    {"sm__inst_executed.avg.per_cycle_active", NULL},
    {"sm__inst_executed.avg.per_cycle_elapsed", NULL},
    {NULL, NULL},
};

static const struct metric_set_member occupancy[] = {
    {"sm__warps_active" OF_ACTIVE, NULL},
    {"sm__warps_active.avg.per_cycle_active", NULL},
    {METRIC_BLOCKS, NULL},
    {NULL, NULL},
};

static const struct metric_set_member memory[] = {
    {"dram__bytes_read.sum", "dram__bytes_op_read.sum"},
    {"dram__bytes_write.sum", "dram__bytes_op_write.sum"},
    {"lts__t_bytes.sum", NULL},
    {"l1tex__t_bytes.sum", NULL},
    {"lts__t_sector_hit_rate.pct", NULL},
    {"l1tex__t_sector_hit_rate.pct", NULL},
    {NULL, NULL},
};

static const struct metric_set sets[] = {
    {"basic", "Time, instructions, occupancy, tensor cores and DRAM traffic", basic},
    {"speed-of-light", "Compute and memory throughput against their peaks", speed_of_light},
    {"occupancy", "Achieved occupancy", occupancy},
    {"memory", "Traffic and hit rates of DRAM, L2 and L1", memory},
};

/* No name here is in a set above, since Perfetto keeps one track per name. */
static const struct metric_set_member sampled[] = {
    {"sm__cycles_active" OF_ELAPSED, NULL},
    {"sm__pipe_tensor_cycles_active_realtime_v2" OF_ELAPSED,
     "sm__pipe_tensor_cycles_active_realtime" OF_ELAPSED},
    {"dram__read_throughput" OF_ELAPSED, NULL},
    {"dram__write_throughput" OF_ELAPSED, NULL},
    {"pcie__read_bytes.sum.per_second", "PCI.TriageCompute.pcie__read_bytes.sum.per_second"},
    {"pcie__write_bytes.sum.per_second", "PCI.TriageCompute.pcie__write_bytes.sum.per_second"},
    {"nvlrx__bytes.sum.per_second", NULL},
    {"nvltx__bytes.sum.per_second", NULL},
    {"gr__cycles_active" OF_ELAPSED, NULL},
    {"gpc__cycles_elapsed.max.per_second", NULL},
    {"sm__inst_executed_realtime" OF_ELAPSED, NULL},
    /* On GB202 the SM's own count of warps would need a second pass. */
    {"tpc__warps_active_realtime" OF_ELAPSED, "sm__warps_active_realtime" OF_ELAPSED},
    {NULL, NULL},
};

const struct metric_set metric_set_sampled = {
    "--sample-counters", "SM, tensor, DRAM, PCIe and NVLink activity over time", sampled};

const struct metric_set *metric_set_row(size_t index)
{
    return index < COUNT_OF(sets) ? &sets[index] : NULL;
}

const struct metric_set *metric_set_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        if (strcmp(sets[i].name, name) == 0)
            return &sets[i];
    }
    return NULL;
}
