#include "cli/run_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/output.h"
#include "cli/processes.h"
#include "cli/rewrite.h"
#include "formats/perfetto/encoder.h"
#include "formats/process_info.h"
#include "formats/spool/mark.h"
#include "formats/spool/recovery.h"
#include "formats/spool/spool.h"

/* A part is renamed to "joining-OFFSET" while it is appended at that offset. */
#define JOINING_PREFIX "joining-"

enum {
    LAST_BLOCK_EXTRA_BYTES = 1536 /* the last block repeats the first, and adds GPUs and notes */
};

/* A block of the wrapper's own. Its first failure is kept for block_write to report. */
struct block {
    struct encoder *encoder;
    struct buffer mark;
    bool failed;
};

static void block_add(struct block *block, struct event event)
{
    if (event.kind != EVENT_DEVICE)
        event.device = EVENT_NO_DEVICE;
    event.start_ns = event.end_ns = clock_boot_ns();
    block->failed |= !block->encoder || encoder_add(block->encoder, &event, NULL) != 0;
}

static void block_add_note(struct block *block, enum note_level level, const char *text)
{
    block_add(block, (struct event){.kind = EVENT_NOTE, .name = text, .note = {level}});
}

static void block_begin(struct block *block)
{
    *block = (struct block){.encoder = encoder_new()};
    struct process_info info;
    process_info_read(&info);
    info.event.flags = EVENT_WRAPPER;
    info.event.process_info.rank = -1;
    block_add(block, info.event);
    process_info_free(&info);
}

static int block_write(struct block *block, int fd, struct error *error)
{
    const uint8_t *bytes = NULL;
    size_t size = 0;
    int status = block->failed || block->mark.failed
                     ? error_no_memory(error)
                     : encoder_take_block(block->encoder, block->mark.data, block->mark.size,
                                          &bytes, &size, error);
    if (status == 0 && file_write(fd, bytes, size) != 0)
        status = error_errno(error, "cannot write");
    if (block->encoder)
        encoder_free(block->encoder);
    buffer_free(&block->mark);
    return status;
}

struct parts {
    int folder_fd;
    char folder[PATH_MAX];
    struct dirent **entries;
    int count;
};

static int is_part(const struct dirent *entry)
{
    return entry->d_name[0] >= '0' && entry->d_name[0] <= '9';
}

static int is_joining(const struct dirent *entry)
{
    return text_starts_with(entry->d_name, JOINING_PREFIX);
}

static void parts_list(struct parts *parts, const char *path, int (*wanted)(const struct dirent *))
{
    *parts = (struct parts){0};
    snprintf(parts->folder, sizeof parts->folder, "%s" RUN_TABLE_PARTS_SUFFIX, path);
    parts->folder_fd = open(parts->folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    int count = parts->folder_fd < 0
                    ? 0
                    : scandirat(parts->folder_fd, ".", &parts->entries, wanted, versionsort);
    parts->count = count < 0 ? 0 : count;
}

static int parts_open(const struct parts *parts, int index, int flags, struct error *error)
{
    const char *name = parts->entries[index]->d_name;
    int fd = openat(parts->folder_fd, name, flags | O_NOFOLLOW | O_CLOEXEC);
    return fd >= 0 ? fd : error_errno(error, "cannot open %s/%s", parts->folder, name);
}

static void parts_free(struct parts *parts)
{
    for (int i = 0; i < parts->count; i++)
        free(parts->entries[i]);
    free(parts->entries);
    if (parts->folder_fd >= 0)
        close(parts->folder_fd);
}

static void parts_remove(const char *path, int (*wanted)(const struct dirent *))
{
    struct parts parts;
    parts_list(&parts, path, wanted);
    for (int i = 0; i < parts.count; i++)
        unlinkat(parts.folder_fd, parts.entries[i]->d_name, 0);
    rmdir(parts.folder);
    parts_free(&parts);
}

bool run_file_is_live(const struct marks *marks)
{
    return marks->run_open &&
           (spool_is_in_use(marks->table_path) || processes_find_survivor(marks->table_path));
}

/* The spools of a killed run are of no use without its file, so they go with it. */
static int run_file_remove(const char *path, struct error *error)
{
    struct marks marks = {0};
    int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0) {
        marks_read(fd, &marks, NULL);
        close(fd);
    }
    struct run_table *table = marks.run_open ? run_table_open(marks.table_path) : NULL;
    bool its_own = table && strncmp(table->output, path, PATH_MAX) == 0;
    int status = 0;
    if (its_own && run_file_is_live(&marks))
        status = error_set(error,
                           "another run is recording into %s; give each its own --output, as with "
                           "%%p or %%q{RANK}",
                           path);
    else if (unlink(path) != 0)
        status = error_errno(error, "cannot replace %s", path);
    else if (its_own)
        run_table_remove(marks.table_path);
    if (table)
        run_table_close(table);
    marks_free(&marks);
    return status;
}

static int run_file_make_room(const struct run_table *table, const char *path, struct error *error)
{
    struct stat status;
    if (lstat(path, &status) == 0) {
        /* `start` has neither --force nor --output to suggest. */
        if (table->running && !table->force)
            return error_set(error, "%s exists; move it away, and start again", path);
        if (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode))
            return error_set(error, "%s is not a regular file; give --output a file's name", path);
        if (!table->force)
            return error_set(
                error, "%s exists; add --force to replace it, or choose another --output", path);
        if (run_file_remove(path, error) != 0)
            return -1;
    }
    /* Left by a run that was killed, whose file is now gone. */
    parts_remove(path, is_joining);
    parts_remove(path, is_part);
    return 0;
}

int run_file_begin(struct run_table *table, const char *table_path, uint32_t turn,
                   struct error *error)
{
    char path[PATH_MAX];
    run_table_file(table, turn, path);
    if (run_file_make_room(table, path, error) != 0)
        return -1;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return error_errno(error, "cannot write %s (choose another --output)", path);
    struct block block;
    struct utsname system;
    uname(&system);
    block_begin(&block);
    mark_run(&block.mark, table_path, system.nodename);
    int status = block_write(&block, fd, error);
    table->taken_bytes = 2 * (uint64_t)lseek(fd, 0, SEEK_CUR) + LAST_BLOCK_EXTRA_BYTES;
    close(fd);
    if (status != 0)
        unlink(path);
    return status ? error_prefix(error, "%s", path) : 0;
}

struct finish {
    const char *path;
    int fd;
    const struct finish_options *options;
    struct finish_result *result;
    int64_t deadline_ns;
};

/* Takes back an append that was interrupted, and makes its part an ordinary one again. */
static int finish_undo_join(struct finish *finish, struct error *error)
{
    struct parts parts;
    parts_list(&parts, finish->path, is_joining);
    int status = 0;
    for (int i = 0; status == 0 && i < parts.count; i++) {
        const char *name = parts.entries[i]->d_name;
        off_t offset = strtoll(name + strlen(JOINING_PREFIX), NULL, 10);
        if (offset <= 0 || offset > lseek(finish->fd, 0, SEEK_END) ||
            ftruncate(finish->fd, offset) != 0 ||
            renameat(parts.folder_fd, name, parts.folder_fd, "0.pftrace") != 0)
            status = error_set(error, "cannot resume joining %s/%s", parts.folder, name);
    }
    parts_free(&parts);
    return status;
}

static int finish_part(struct finish *finish, int fd, enum part_state *state, struct error *error)
{
    int status;
    while ((status = recovery_complete(fd, state, error)) == 0 && *state == PART_LIVE &&
           clock_boot_ns() < finish->deadline_ns)
        clock_sleep_ns(10 * NS_PER_MS);
    if (status != 0)
        return -1;
    if (*state == PART_LIVE && finish->options->refuse_live)
        return error_set(error,
                         "its program is still running; `gpuprof snapshot PID -o FILE` saves "
                         "what it has so far");
    if (*state == PART_ORPHANED)
        log_line("%s: the end of a process is missing: %s", finish->path, error->text);
    finish->result->recovered_count += *state == PART_RECOVERED;
    finish->result->orphaned_count += *state == PART_ORPHANED;
    finish->result->changed |= *state == PART_RECOVERED;
    return 0;
}

/* A process that will not stop keeps the old file, and a copy takes its name. */
static int finish_replace_with_snapshot(struct finish *finish, struct error *error)
{
    struct output copy;
    if (output_open(&copy, finish->path, true, error) != 0)
        return -1;
    if (recovery_snapshot(finish->fd, fileno(copy.stream), error) || output_commit(&copy, error)) {
        output_abandon(&copy);
        return -1;
    }
    close(finish->fd);
    finish->fd = open(finish->path, O_RDWR | O_APPEND | O_CLOEXEC);
    return finish->fd < 0 ? error_errno(error, "cannot open it again") : 0;
}

/* A process killed in its first block leaves a tail that no spool accounts for. */
static int finish_trim(struct finish *finish, struct marks *marks, struct error *error)
{
    if (marks_read(finish->fd, marks, error) != 0)
        return -1;
    if (marks->run_open && ftruncate(finish->fd, (off_t)marks->whole_size) != 0)
        return error_errno(error, "cannot trim its torn tail");
    return 0;
}

static int finish_join_part(struct finish *finish, const struct parts *parts, int index,
                            struct error *error)
{
    int fd = parts_open(parts, index, O_RDWR | O_APPEND, error);
    enum part_state state;
    if (fd < 0)
        return -1;
    int status = finish_part(finish, fd, &state, error);
    char joining[64];
    snprintf(joining, sizeof joining, JOINING_PREFIX "%" PRId64,
             (int64_t)lseek(finish->fd, 0, SEEK_END));
    if (status == 0 &&
        renameat(parts->folder_fd, parts->entries[index]->d_name, parts->folder_fd, joining) != 0)
        status = error_errno(error, "cannot rename a part in %s", parts->folder);
    if (status == 0)
        status = recovery_snapshot(fd, finish->fd, error);
    if (status == 0)
        unlinkat(parts->folder_fd, joining, 0);
    close(fd);
    return status;
}

/* Every GPU is described once more, as Perfetto keeps only the last list of them that it reads. */
static int run_file_end(int fd, const char *table_path, enum note_level level, const char *note,
                        struct error *error)
{
    struct run_table *table = run_table_open(table_path);
    struct block block;
    struct event device;
    block_begin(&block);
    for (uint32_t number = 0; table && number < RUN_TABLE_DEVICES; number++)
        if (run_table_get_device(table, number, &device))
            block_add(&block, device);
    if (table && table->failure_count)
        block_add_note(&block, NOTE_DAMAGE,
                       "a process could not be recorded; it said why on stderr");
    if (!table)
        block_add_note(&block, NOTE_DAMAGE,
                       "the run's temporary files were removed, so processes may be missing; "
                       "point TMPDIR at a folder that nothing clears");
    if (note)
        block_add_note(&block, level, note);
    block_add(&block, (struct event){.kind = EVENT_END, .end = {.in_order = true}});
    mark_start(&block.mark, MARK_JOINED);
    if (table)
        run_table_close(table);
    return block_write(&block, fd, error);
}

/* Perfetto draws a GPU's counter on one track for all processes; only one encoder can part them. */
static int finish_separate_counters(const char *path, const char *table_path, struct error *error)
{
    struct run_table *table = run_table_open(table_path);
    bool needed = table && table->has_counters;
    if (table)
        run_table_close(table);
    struct output output = {0};
    int status = needed && (output_open(&output, path, true, error) ||
                            rewrite_to_stream(&path, 1, output.stream, error) ||
                            output_commit(&output, error));
    output_abandon(&output);
    return status ? -1 : 0;
}

static int finish_run(struct finish *finish, const char *table_path, struct error *error)
{
    struct parts parts;
    parts_list(&parts, finish->path, is_part);
    int status = 0;
    for (int i = 0; status == 0 && i < parts.count; i++)
        status = finish_join_part(finish, &parts, i, error);
    bool several = parts.count > 0;
    rmdir(parts.folder);
    parts_free(&parts);
    if (status != 0 ||
        run_file_end(finish->fd, table_path, NOTE_WARNING, finish->options->warning, error) != 0)
        return -1;
    finish->result->changed = true;
    strcpy(finish->result->table_path, table_path);
    return several ? finish_separate_counters(finish->path, table_path, error) : 0;
}

static int finish_locked(struct finish *finish, struct error *error)
{
    enum part_state state;
    if (finish_undo_join(finish, error) || finish_part(finish, finish->fd, &state, error) ||
        (state == PART_LIVE && finish_replace_with_snapshot(finish, error)))
        return -1;
    struct marks marks;
    int status = finish_trim(finish, &marks, error);
    if (status == 0 && marks.run_open)
        status = finish_run(finish, marks.table_path, error);
    marks_free(&marks);
    return status;
}

int run_file_finish(const char *path, const struct finish_options *options,
                    struct finish_result *result, struct error *error)
{
    *result = (struct finish_result){0};
    struct finish finish = {path, open(path, O_RDWR | O_APPEND | O_CLOEXEC), options, result,
                            clock_boot_ns() + options->patience_ns};
    if (finish.fd < 0)
        return error_errno(error, "cannot open %s for writing", path);
    flock(finish.fd, LOCK_EX); /* `stop` and the wrapper may both get here */
    int status = finish_locked(&finish, error);
    if (finish.fd >= 0)
        close(finish.fd);
    return status ? error_prefix(error, "%s", path) : 0;
}

static int snapshot_parts(const char *path, int target_fd, struct error *error)
{
    struct parts parts;
    parts_list(&parts, path, is_part);
    int status = 0;
    for (int i = 0; status == 0 && i < parts.count; i++) {
        int fd = parts_open(&parts, i, O_RDONLY, error);
        status = fd < 0 ? -1 : recovery_snapshot(fd, target_fd, error);
        if (fd >= 0)
            close(fd);
    }
    parts_free(&parts);
    return status;
}

int run_file_snapshot(const char *path, int target_fd, struct error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(error, "cannot open %s", path);
    flock(fd, LOCK_SH);
    struct marks marks;
    bool failed = marks_read(fd, &marks, error) || recovery_snapshot(fd, target_fd, error);
    if (!failed && marks.run_open)
        failed =
            snapshot_parts(path, target_fd, error) ||
            run_file_end(target_fd, marks.table_path, NOTE_DAMAGE, RECOVERY_SNAPSHOT_NOTE, error);
    marks_free(&marks);
    close(fd);
    return failed ? -1 : 0;
}
