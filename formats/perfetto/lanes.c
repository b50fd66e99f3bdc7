#include "formats/perfetto/lanes.h"

#include <stdlib.h>

#include "base/buffer.h"
#include "base/macros.h"

enum {
    DEPTH_LIMIT = 250 /* Perfetto has counted depth in a byte */
};

struct lane {
    int64_t floor_ns; /* what happened before this is forgotten */
    int64_t *ends_ns; /* of the slices that are open at the floor, outermost first */
    size_t depth, capacity;
};

static bool lane_take(struct lane *lane, int64_t start_ns, int64_t end_ns)
{
    if (start_ns < lane->floor_ns)
        return false;
    while (lane->depth && lane->ends_ns[lane->depth - 1] <= start_ns)
        lane->floor_ns = lane->ends_ns[--lane->depth];
    if (lane->depth == DEPTH_LIMIT || (lane->depth && end_ns > lane->ends_ns[lane->depth - 1]))
        return false;
    if (!ARRAY_RESERVE(lane->ends_ns, lane->capacity, lane->depth + 1))
        return false;
    lane->ends_ns[lane->depth++] = end_ns;
    lane->floor_ns = start_ns;
    return true;
}

unsigned lanes_place(struct lanes *lanes, int64_t start_ns, int64_t end_ns)
{
    lanes->last_end_ns = MAX(lanes->last_end_ns, end_ns);
    for (unsigned i = 0; i < LANES_LIMIT && ARRAY_RESERVE(lanes->lanes, lanes->capacity, i + 1);
         i++)
        if (lane_take(&lanes->lanes[i], start_ns, end_ns))
            return i;
    return LANES_LIMIT;
}

void lanes_free(struct lanes *lanes)
{
    for (size_t i = 0; i < lanes->capacity; i++)
        free(lanes->lanes[i].ends_ns);
    free(lanes->lanes);
    *lanes = (struct lanes){0};
}
