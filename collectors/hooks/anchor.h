/*
 * Puts CUDA events on the trace's clock. CUDA tells only the time between two events, as a float,
 * so the anchor is a recent event whose trace time is known. One thread at a time may use an
 * anchor, with its context current and its capture mode relaxed. Zeroed is unset.
 */
#pragma once

#include "collectors/hooks/place.h"

struct anchor {
    CUstream stream; /* our own, which waits for no other */
    CUevent event, spare;
    int64_t time_ns; /* of `event`; 0 until it has one */
};

/* Moves an anchor that has grown old. If the GPU does not answer at once, it stays as it is. */
void anchor_refresh(struct anchor *anchor);

/* For events that have passed. False, with the result untouched, if CUDA will not say. */
bool anchor_time_of(const struct anchor *anchor, CUevent event, int64_t *time_ns);
bool anchor_between(CUevent start, CUevent end, int64_t *duration_ns);
