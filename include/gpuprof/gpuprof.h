/* The whole gpuprof C API. Link with -lgpuprof. */
#ifndef GPUPROF_GPUPROF_H
#define GPUPROF_GPUPROF_H

#include "gpuprof/bandwidth.h"
#include "gpuprof/benchmark.h"
#include "gpuprof/common.h"
#include "gpuprof/counter_group.h"
#include "gpuprof/gc.h"
#include "gpuprof/sampling.h"
#include "gpuprof/trace.h"

#endif
