/* Counts the open ranges whose names matter: to stage 2 of the selection, or to open a window. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "filters/selector.h"

/* Beside the selector's range_match bits. */
enum {
    RANGE_TRIGGERS = 1 << 2
};

/* A thread's own counts. */
struct thread_matches {
    int32_t included, excluded;
    bool role_known, backward;
};

struct thread_state;

/* The bits of a range's name. Call only where capture_state.matching. */
unsigned match_name(const char *name);

/* A range with these bits began (1) or ended (-1). `own` is NULL for a start/end range. */
void match_count(struct thread_matches *own, unsigned bits, int change);

/* For the calling thread, whose state may be NULL. */
struct enclosing_ranges match_enclosing(struct thread_state *thread);
