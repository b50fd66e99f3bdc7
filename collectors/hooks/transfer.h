/*
 * Copies and memsets under the hooks. Their bytes come from the call's arguments, and their
 * direction from where the two ends lie. All but transfer_begin follow a call that has succeeded.
 */
#pragma once

#include "collectors/hooks/hooked.h"

struct cudaMemcpy3DBatchOp;

void transfer_begin(struct hooked_call *call, cudaStream_t stream, bool async);

void transfer_copy(struct hooked_call *call, struct location to, struct location from,
                   uint64_t bytes, enum cudaMemcpyKind kind);
void transfer_3d(struct hooked_call *call, const struct cudaMemcpy3DParms *copy);
void transfer_3d_peer(struct hooked_call *call, const struct cudaMemcpy3DPeerParms *copy);
void transfer_batch(struct hooked_call *call, void *const *to, const void *const *from,
                    const size_t *sizes, size_t count);
void transfer_3d_batch(struct hooked_call *call, const struct cudaMemcpy3DBatchOp *copies,
                       size_t count);
void transfer_memset(struct hooked_call *call, const void *address, int value, uint64_t bytes);

static inline uint64_t transfer_volume(struct cudaExtent extent)
{
    return (uint64_t)extent.width * extent.height * extent.depth;
}
