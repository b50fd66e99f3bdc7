/* The few names that came nearest to globs which matched none. Zeroed is empty. Thread-safe. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"

enum {
    NEAREST_COUNT = 3,
    NEAREST_WIDTH = 60
};

struct nearest_name {
    char text[NEAREST_WIDTH * 4 + 1];
    size_t distance;
};

struct nearest {
    atomic_bool busy; /* a thread that finds it set gives up, so none ever waits */
    size_t count;
    struct nearest_name names[NEAREST_COUNT];
};

/* The edits, ignoring case, that put the glob's plain characters somewhere in `name`. */
size_t nearest_distance(const char *glob, const char *name);
void nearest_offer(struct nearest *nearest, const char *shown, size_t distance);
/* Appends "; the nearest are 'a', 'b'", and what to do about a name that holds the glob. */
void nearest_describe(struct nearest *nearest, struct buffer *hint);
