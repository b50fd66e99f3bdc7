#include "base/macros.h"
#include "cli/command.h"

extern const struct command cmd_run, cmd_report, cmd_view, cmd_diff, cmd_query, cmd_export,
    cmd_convert, cmd_merge, cmd_recover, cmd_snapshot, cmd_start, cmd_stop, cmd_doctor,
    cmd_counters, cmd_bandwidth;

static const struct command *const commands[] = {
    &cmd_run,      &cmd_report,    &cmd_view,     &cmd_diff,  &cmd_query, &cmd_export, &cmd_convert,
    &cmd_merge,    &cmd_recover,   &cmd_snapshot, &cmd_start, &cmd_stop,  &cmd_doctor,
#ifdef GPUPROF_HAVE_CUDA
    &cmd_counters, &cmd_bandwidth,
#endif
};

const struct command *commands_row(size_t index)
{
    return index < COUNT_OF(commands) ? commands[index] : NULL;
}
