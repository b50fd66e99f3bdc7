/*
 * Virtual memory, followed from the calls that succeeded, since not every CUPTI has records for it.
 * A block lives until its last handle is released and its last mapping is gone. Any thread may
 * call.
 */
#pragma once

#include <cuda.h>
#include <stdint.h>

void virtual_create(CUmemGenericAllocationHandle handle, uint64_t bytes,
                    const CUmemAllocationProp *properties, uint64_t correlation);

/* These pass over a block that was imported from another process. */
void virtual_retain(CUmemGenericAllocationHandle handle);
void virtual_release(CUmemGenericAllocationHandle handle, uint64_t correlation);
void virtual_map(CUmemGenericAllocationHandle handle, CUdeviceptr address);
void virtual_unmap(CUdeviceptr address, uint64_t bytes, uint64_t correlation);
