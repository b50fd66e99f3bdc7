/* Allocations, releases and pools under the hooks. They are reported outside capture windows too.
 */
#pragma once

#include "collectors/hooks/hooked.h"

/* Before a stream-ordered call. One that is captured into a graph takes and frees nothing yet. */
void memory_order_on(struct hooked_call *call, cudaStream_t stream, cudaMemPool_t pool,
                     uint64_t bytes);
void memory_allocated(struct hooked_call *call, enum memory_kind kind, const void *address,
                      uint64_t bytes);
/* The capture knows the size, kind and device from the allocation. */
void memory_released(struct hooked_call *call, const void *address);

void memory_pool_changed(struct hooked_call *call, enum pool_operation operation,
                         cudaMemPool_t pool);

/* The bytes of an array's elements, without the driver's padding; 0 if `format` is NULL. */
uint64_t memory_array_bytes(const struct cudaChannelFormatDesc *format, struct cudaExtent extent,
                            unsigned levels, unsigned flags);
