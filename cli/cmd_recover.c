#include <fcntl.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/command.h"
#include "cli/run_file.h"

/* A process that has just been killed holds its spool until the kernel has torn it down. */
#define DYING_PATIENCE_NS NS_PER_S

static bool recover_stays_live(const struct marks *marks)
{
    for (int64_t since_ns = clock_boot_ns(); run_file_is_live(marks);) {
        if (clock_boot_ns() - since_ns > DYING_PATIENCE_NS)
            return true;
        clock_sleep_ns(10 * NS_PER_MS);
    }
    return false;
}

/* Joining is final, and from here the spools cannot be read, nor a live program seen. */
static bool recover_belongs_elsewhere(const struct marks *marks)
{
    struct utsname system;
    return marks->run_open && uname(&system) == 0 && strcmp(system.nodename, marks->host) != 0 &&
           access(marks->table_path, F_OK) != 0;
}

/* Returns 1 if the file needs work, and 0 if not. Nothing that is not ours is ever changed. */
static int recover_inspect(const char *path, struct error *error)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return error_errno(error, "cannot open %s", path);
    struct marks marks;
    int status = marks_read(fd, &marks, NULL);
    bool unfinished = marks.run_open || marks.process_open;
    if (status != 0 || (!unfinished && !marks.process_ended && !marks.table_path[0]))
        status = error_set(error,
                           "%s is not a trace that gpuprof recorded, so there is nothing to "
                           "recover; `gpuprof report` reads what a file holds",
                           path);
    else if (recover_belongs_elsewhere(&marks))
        status = error_set(error,
                           "the spools of %s are on %s, so recover it there; if they are gone, "
                           "`gpuprof merge` joins it with any files in %s" RUN_TABLE_PARTS_SUFFIX,
                           path, marks.host, path);
    else if (recover_stays_live(&marks))
        status = error_set(error,
                           "the program of %s is still running; `gpuprof snapshot PID -o "
                           "FILE` saves what it has so far",
                           path);
    marks_free(&marks);
    close(fd);
    return status ? -1 : unfinished;
}

static int recover_file(const char *path, struct error *error)
{
    struct finish_options options = {.patience_ns = DYING_PATIENCE_NS, .refuse_live = true};
    struct finish_result result;
    int needed = recover_inspect(path, error);
    if (needed == 0)
        log_line("%s is already finished", path);
    if (needed <= 0)
        return needed;
    if (run_file_finish(path, &options, &result, error) != 0)
        return -1;
    if (!result.changed)
        return error_set(error,
                         "%s cannot be completed, but opens up to its last block; recover on "
                         "the host that recorded it, before its TMPDIR is cleared",
                         path);
    if (result.table_path[0] && !result.orphaned_count)
        run_table_remove(result.table_path);
    log_line("finished %s; processes completed from their spools: %zu", path,
             result.recovered_count);
    return 0;
}

static int recover_main(const struct arguments *arguments, struct error *error)
{
    int status = EXIT_DONE;
    for (size_t i = 0; i < arguments->operand_count; i++) {
        if (recover_file(arguments->operands[i], error) != 0) {
            log_line("%s", error->text);
            status = EXIT_BAD_INPUT;
        }
    }
    return status;
}

const struct command cmd_recover = {
    .name = "recover",
    .summary = "Complete the trace of a program that was killed",
    .operands = "FILE...",
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    .description =
        "Completes a trace in place from the spools that its processes left in TMPDIR, and "
        "joins its parts. `gpuprof run` does this itself, so it is needed only if the "
        "wrapper was killed too, or there was none. Run it on the same host.",
    .examples = "gpuprof recover gpuprof-python-4242.pftrace\n",
    .run = recover_main,
};
