/* The named sets of metrics. Any thread may call. */
#pragma once

#include <stddef.h>

#define METRIC_DURATION "gpu__time_duration.sum"
#define METRIC_BLOCKS "sm__ctas_launched.sum"

struct metric_set_member {
    const char *name;       /* NULL ends a set */
    const char *other_name; /* for chips that lack the first; or NULL */
};

struct metric_set {
    const char *name;
    const char *summary;
    const struct metric_set_member *members;
};

/* The sets of --counters in turn, then NULL. */
const struct metric_set *metric_set_row(size_t index);
const struct metric_set *metric_set_find(const char *name);

/* What --sample-counters reads, the most useful first. */
extern const struct metric_set metric_set_sampled;
