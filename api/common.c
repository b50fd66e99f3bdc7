#include "api/common.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

enum {
    SIZED_LIMIT_BYTES = 4096
};

struct error *api_error(void)
{
    static _Thread_local struct error error;
    return &error;
}

void *api_allocated(void *memory)
{
    if (!memory)
        error_no_memory(api_error());
    return memory;
}

char *api_take_text(struct buffer *text)
{
    return api_allocated(buffer_take(text));
}

int api_print_text(char *text, FILE *stream)
{
    if (!text)
        return -1;
    int result = fputs(text, stream) < 0 ? error_errno(api_error(), "cannot print") : 0;
    free(text);
    return result;
}

int api_copy_sized(void *target, const void *source)
{
    const size_t head = sizeof(size_t);
    size_t target_size, source_size;
    memcpy(&target_size, target, head);
    memcpy(&source_size, source, head);
    if (MIN(target_size, source_size) <= head || MAX(target_size, source_size) > SIZED_LIMIT_BYTES)
        return error_set(api_error(),
                         "a struct's size is not set; initialize it with GPUPROF_SIZED");
    memset((char *)target + head, 0, target_size - head);
    memcpy((char *)target + head, (const char *)source + head,
           MIN(target_size, source_size) - head);
    return 0;
}

const char *gpuprof_version(void)
{
    return GPUPROF_VERSION;
}

const char *gpuprof_last_error(void)
{
    return api_error()->text;
}

void gpuprof_free(void *memory)
{
    free(memory);
}
