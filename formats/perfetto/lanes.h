/*
 * The slices of one Perfetto track must nest. Those that would not, because they overlap or come
 * out of order, are spread over further tracks: lanes. Zeroed is empty.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    LANES_LIMIT = 64
};

struct lanes {
    struct lane *lanes;
    size_t capacity;
    int64_t last_end_ns;
};

/* The first lane where the slice nests; LANES_LIMIT if there is none, or no memory. */
unsigned lanes_place(struct lanes *lanes, int64_t start_ns, int64_t end_ns);
void lanes_free(struct lanes *lanes);
