/*
 * Whether a GPU's counters can be read, and what to do if not. Needs the driver initialized and
 * CUPTI loaded. Any thread may call, while no counter session is open on the GPU.
 */
#pragma once

#include <cuda.h>

#include "collectors/cuda/metric_host.h"

/* Sets one line of cause and cure for a failed profiling call, and returns -1. */
int metric_access_explain(CUptiResult result, int ordinal, struct error *error);

/* The name of a GPU's chip, which CUPTI owns; or NULL. Needs no permission. */
const char *metric_access_chip(int ordinal, struct error *error);

/*
 * Opens a host for the metrics that this GPU offers. `context` is needed per kernel only. `busy`
 * tells whether a failure may pass, because another program holds the counters.
 */
struct metric_host *metric_access_open(CUcontext context, int ordinal, enum metric_mode mode,
                                       bool *busy, struct error *error);

/* Opens and closes a session on a live context: 0 if --counters would work now. */
int metric_access_probe(CUcontext context, int ordinal, struct error *error);
