/* The script program with NVTX alone, which needs no simulator. */
#include "tests/programs/script.h"

static bool script_extra(const char *word, const char *value, long number)
{
    (void)word, (void)value, (void)number;
    return false;
}
