#include "base/macros.h"
#include "cli/command.h"

#define ALWAYS(row)                                                                         \
    row(run) row(report) row(view) row(diff) row(query) row(export) row(convert) row(merge) \
        row(recover) row(snapshot) row(start) row(stop) row(doctor)
#ifdef GPUPROF_HAVE_CUDA
#define WITH_CUDA(row) row(counters) row(bandwidth)
#else
#define WITH_CUDA(row)
#endif

#define DECLARE(name) extern const struct command cmd_##name __attribute__((weak));
#define ADDRESS(name) &cmd_##name,

ALWAYS(DECLARE)
WITH_CUDA(DECLARE)

const struct command *commands_row(size_t index)
{
    static const struct command *const commands[] = {ALWAYS(ADDRESS) WITH_CUDA(ADDRESS)};
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (commands[i] && index-- == 0)
            return commands[i];
    return NULL;
}
