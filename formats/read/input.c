#include "formats/read/input.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/macros.h"

enum {
    READ_AHEAD_SIZE = 128 * 1024
};

struct input {
    const char *path;
    gzFile file;     /* zlib passes what is not gzipped through */
    off_t file_size; /* 0 for a pipe */
    const char *damage;
    input_progress_fn *progress;
    void *progress_context;
    size_t head_size, head_used;
    uint8_t head[INPUT_HEAD_SIZE];
};

static ssize_t read_file(struct input *input, uint8_t *data, size_t size, struct error *error)
{
    size_t done = 0;
    while (done < size && !input->damage) {
        /* zlib drops what a failing call had inflated, so ask for little at a time. */
        int count = gzread(input->file, data + done, (unsigned)MIN(size - done, READ_AHEAD_SIZE));
        if (count > 0) {
            done += (size_t)count;
            continue;
        }
        int cause = Z_OK;
        gzerror(input->file, &cause);
        if (cause == Z_OK)
            break;
        if (cause == Z_ERRNO)
            return error_errno(error, "cannot be read");
        if (cause == Z_MEM_ERROR)
            return error_no_memory(error);
        input->damage =
            cause == Z_BUF_ERROR ? "its gzip stream is cut short" : "its gzip stream is damaged";
    }
    return (ssize_t)done;
}

static int open_file(struct input *input, struct error *error)
{
    int fd = open(input->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(error, "cannot be opened");
    struct stat status;
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
        input->file_size = status.st_size;
    input->file = gzdopen(fd, "rb");
    if (!input->file) {
        close(fd);
        return error_no_memory(error);
    }
    ssize_t size = read_file(input, input->head, sizeof input->head, error);
    input->head_size = (size_t)size;
    return size < 0 ? -1 : 0;
}

struct input *input_open(const char *path, input_progress_fn *progress, void *context,
                         struct error *error)
{
    struct input *input = calloc(1, sizeof *input);
    if (!input) {
        error_no_memory(error);
        return NULL;
    }
    input->path = path;
    input->progress = progress;
    input->progress_context = context;
    if (open_file(input, error) != 0) {
        input_close(input);
        return NULL;
    }
    return input;
}

void input_close(struct input *input)
{
    if (input && input->file)
        gzclose_r(input->file);
    free(input);
}

const char *input_path(const struct input *input)
{
    return input->path;
}

bool input_is_plain_file(const struct input *input)
{
    return input->file_size > 0 && gzdirect(input->file);
}

const uint8_t *input_head(const struct input *input, size_t *size)
{
    *size = input->head_size;
    return input->head;
}

ssize_t input_read(struct input *input, void *data, size_t size, struct error *error)
{
    size_t from_head = MIN(size, input->head_size - input->head_used);
    memcpy(data, input->head + input->head_used, from_head);
    input->head_used += from_head;
    ssize_t rest = read_file(input, (uint8_t *)data + from_head, size - from_head, error);
    if (rest < 0)
        return -1;
    if (input->file_size > 0 && input->progress)
        input_report_progress(input, (double)gzoffset(input->file) / (double)input->file_size);
    return (ssize_t)from_head + rest;
}

const char *input_damage(const struct input *input)
{
    return input->damage;
}

void input_report_progress(struct input *input, double fraction)
{
    if (input->progress)
        input->progress(input->progress_context, MIN(fraction, 1));
}
