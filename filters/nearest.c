#include "filters/nearest.h"

#include <string.h>

#include "base/macros.h"
#include "base/text.h"

/* Only this much of each is compared, which bounds the time for a name. */
enum {
    GLOB_LIMIT = 48,
    NAME_LIMIT = 512
};

static char folded(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

size_t nearest_distance(const char *glob, const char *name)
{
    char plain[GLOB_LIMIT];
    size_t size = 0, costs[GLOB_LIMIT + 1] = {0};
    for (; *glob && size < GLOB_LIMIT; glob++)
        if (*glob != '*') {
            plain[size++] = folded(*glob);
            costs[size] = size;
        }
    size_t best = size;
    for (size_t j = 0; j < NAME_LIMIT && name[j]; j++) {
        size_t diagonal = 0;
        for (size_t i = 1; i <= size; i++) {
            size_t changed = diagonal + (plain[i - 1] != '?' && plain[i - 1] != folded(name[j]));
            diagonal = costs[i];
            costs[i] = MIN(changed, MIN(costs[i], costs[i - 1]) + 1);
        }
        best = MIN(best, costs[size]);
    }
    return best;
}

static void nearest_insert(struct nearest *nearest, const struct nearest_name *offered)
{
    size_t place = 0;
    for (size_t i = 0; i < nearest->count; i++) {
        if (strcmp(nearest->names[i].text, offered->text) == 0)
            return;
        place += nearest->names[i].distance <= offered->distance;
    }
    if (place == NEAREST_COUNT)
        return;
    nearest->count = MIN(nearest->count + 1, NEAREST_COUNT);
    for (size_t i = nearest->count - 1; i > place; i--)
        nearest->names[i] = nearest->names[i - 1];
    nearest->names[place] = *offered;
}

void nearest_offer(struct nearest *nearest, const char *shown, size_t distance)
{
    struct nearest_name offered = {.distance = distance};
    text_copy(offered.text, sizeof offered.text, shown);
    if (atomic_exchange(&nearest->busy, true))
        return;
    nearest_insert(nearest, &offered);
    atomic_store(&nearest->busy, false);
}

void nearest_describe(struct nearest *nearest, struct buffer *hint)
{
    if (atomic_exchange(&nearest->busy, true))
        return;
    for (size_t i = 0; i < nearest->count; i++) {
        const char *opening = nearest->count == 1 ? "; the nearest is" : "; the nearest are";
        buffer_printf(hint, "%s '%s'", i ? "," : opening, nearest->names[i].text);
    }
    if (nearest->count && nearest->names[0].distance == 0)
        buffer_add_text(hint, " (a glob matches the whole name and its case: put * around a part)");
    atomic_store(&nearest->busy, false);
}
