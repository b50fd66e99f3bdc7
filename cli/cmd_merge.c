#include "cli/rewrite.h"

static const struct command_option options[] = {
    {"output", 'o', "FILE", "the trace to write, or - for stdout (default: merged.pftrace)"},
    {"force", 'f', NULL, "replace the output if it exists"},
    {0},
};

static int merge_run(const struct arguments *arguments, struct error *error)
{
    return rewrite_command(arguments, arguments_value(arguments, "output", "merged.pftrace"),
                           error);
}

const struct command cmd_merge = {
    .name = "merge",
    .summary = "Join the traces of several processes or hosts on one clock",
    .operands = "FILE|FOLDER...",
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    .description =
        "Writes one Perfetto trace from many, in any format that gpuprof reads. A GPU that several "
        "files share is shown once.\n"
        "Files from one host keep their exact times. Other hosts are moved onto the first file's "
        "clock by their wall clocks, so they line up as well as those agree (NTP or PTP).",
    .examples = "gpuprof merge job-*.pftrace -o job.pftrace\n"
                "gpuprof merge traces/ -o job.pftrace",
    .options = options,
    .run = merge_run,
};
