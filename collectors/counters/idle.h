/*
 * A wait for a context's work that can be given up: that work may itself wait for a launch that the
 * waiting thread has yet to make, as a receive does for the send that follows it.
 */
#pragma once

#include <cuda.h>
#include <time.h>

/*
 * As cuCtxSynchronize, or CUDA_ERROR_TIMEOUT at `deadline`, on CLOCK_REALTIME. Any thread may call.
 */
CUresult idle_wait(CUcontext context, const struct timespec *deadline);
