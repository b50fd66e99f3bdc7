#include "base/demangle.h"

#include <libiberty/demangle.h>
#include <setjmp.h>
#include <string.h>

#include "base/buffer.h"
#include "base/text.h"
#include "base/thread.h"

/* libiberty keeps all its state on the stack, in proportion to the name. */
enum {
    SHORT_NAME_SIZE = 64,
    STACK_PER_BYTE = 1024,
    STACK_BASE = 4 << 20
};

struct demangling {
    const char *name;
    struct buffer result;
    bool done;
    jmp_buf too_long;
};

static void demangle_add(const char *piece, size_t size, void *argument)
{
    struct demangling *job = argument;
    /* Substitutions let a short name expand exponentially. The demangler holds nothing to free. */
    if (job->result.size + size > DEMANGLE_OUTPUT_LIMIT)
        longjmp(job->too_long, 1);
    buffer_add(&job->result, piece, size);
}

static void *demangle_run(void *argument)
{
    struct demangling *job = argument;
    if (setjmp(job->too_long) == 0)
        job->done = cplus_demangle_v3_callback(
            job->name, DMGL_PARAMS | DMGL_ANSI | DMGL_NO_RECURSE_LIMIT, demangle_add, job);
    return NULL;
}

char *demangle(const char *name)
{
    struct demangling job = {.name = name};
    size_t size = strlen(name);
    pthread_t thread;
    if (!text_starts_with(name, "_Z") || size > DEMANGLE_INPUT_LIMIT)
        return strdup(name);
    if (size <= SHORT_NAME_SIZE)
        demangle_run(&job);
    else if (thread_start(&thread, "gpuprof-names", STACK_BASE + size * STACK_PER_BYTE,
                          demangle_run, &job) == 0)
        pthread_join(thread, NULL);
    if (job.done)
        return buffer_take(&job.result);
    buffer_free(&job.result);
    return strdup(name);
}
