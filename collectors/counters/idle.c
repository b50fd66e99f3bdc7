#include "collectors/counters/idle.h"

#include <stdlib.h>

#include "base/thread.h"
#include "collectors/cuda/driver.h"
#include "collectors/own_calls.h"

/* The calls are looked up beforehand, since the thread that waits may hold the loader's lock. */
struct waiter {
    __typeof__(cuCtxSetCurrent) *set_context;
    __typeof__(cuCtxSynchronize) *synchronize;
    CUcontext context;
    CUresult result;
};

static void *idle_run(void *argument)
{
    struct waiter *waiter = argument;
    own_calls_depth++;
    waiter->result = waiter->set_context(waiter->context);
    if (waiter->result == CUDA_SUCCESS)
        waiter->result = waiter->synchronize();
    return NULL;
}

CUresult idle_wait(CUcontext context, const struct timespec *deadline)
{
    struct waiter *waiter = malloc(sizeof *waiter);
    if (!waiter)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *waiter = (struct waiter){DRIVER_FUNCTION(cuCtxSetCurrent), DRIVER_FUNCTION(cuCtxSynchronize),
                              context, CUDA_ERROR_OPERATING_SYSTEM};
    pthread_t thread;
    if (waiter->set_context && waiter->synchronize &&
        thread_start(&thread, "gpuprof-idle", 0, idle_run, waiter) == 0 &&
        pthread_timedjoin_np(thread, NULL, deadline) != 0) {
        pthread_detach(thread); /* it keeps `waiter` */
        return CUDA_ERROR_TIMEOUT;
    }
    CUresult result = waiter->result;
    free(waiter);
    return result;
}
