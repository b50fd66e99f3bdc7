/* The program's CUDA contexts. Any thread may call. */
#pragma once

#include <cuda.h>
#include <stdint.h>

/* From the resource callbacks. The first describes the context's GPU to the capture. */
void contexts_created(CUcontext context);
void contexts_destroying(CUcontext context);

/* The number in the trace of the GPU of a context, by CUPTI's id for it; or EVENT_NO_DEVICE. */
uint32_t contexts_device(uint32_t context_id);
