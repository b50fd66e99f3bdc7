#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "cli/rewrite.h"

static const struct command_option options[] = {
    {"output", 'o', "FILE",
     "the trace to write, or - for stdout (default: the input's name with .pftrace, here)"},
    {"force", 'f', NULL, "replace the output if it exists"},
    {0},
};

/* run/step.pt.trace.json.gz gives step.pt.trace.pftrace. */
static void name_output(struct buffer *name, const char *input)
{
    static const char *const endings[] = {".gz", ".json", ".sqlite"};
    size_t end = strlen(input);
    while (end && input[end - 1] == '/')
        end--;
    size_t start = end;
    while (start && input[start - 1] != '/')
        start--;
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        size_t size = strlen(endings[i]);
        if (end - start > size && memcmp(input + end - size, endings[i], size) == 0)
            end -= size;
    }
    if (start == end || input[start] == '.')
        buffer_add_text(name, "converted");
    else
        buffer_add(name, input + start, end - start);
    buffer_add_text(name, ".pftrace");
}

static int convert_run(const struct arguments *arguments, struct error *error)
{
    struct buffer name = {0};
    name_output(&name, arguments->operands[0]);
    const char *path = arguments_value(arguments, "output", buffer_text(&name));
    int result = name.failed ? error_no_memory(error) : rewrite_command(arguments, path, error);
    buffer_free(&name);
    return result;
}

const struct command cmd_convert = {
    .name = "convert",
    .summary = "Write a PyTorch or Nsight Systems trace as a native Perfetto GPU trace",
    .operands = "FILE",
    .min_operands = 1,
    .max_operands = 1,
    .description =
        "Reads PyTorch profiler (Kineto) JSON or an Nsight Systems SQLite export, plain or "
        "gzipped, and writes it as gpuprof would have: GPU tracks, launch arguments, arrows from "
        "calls to their work, bandwidth and memory. For several files, use merge.\n"
        "Given a damaged gpuprof trace, it writes a sound one of all that can be read.",
    .examples = "gpuprof convert step.pt.trace.json.gz -o step.pftrace\n"
                "gpuprof convert report1.sqlite",
    .options = options,
    .run = convert_run,
};
