#include "base/thread.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "base/macros.h"

struct thread_task {
    const char *name;
    void *(*run)(void *);
    void *argument;
};

static void *thread_main(void *argument)
{
    struct thread_task task = *(struct thread_task *)argument;
    free(argument);
    prctl(PR_SET_NAME, task.name);
    return task.run(task.argument);
}

int thread_start(pthread_t *thread, const char *name, size_t stack_size, void *(*run)(void *),
                 void *argument)
{
    struct thread_task *task = malloc(sizeof *task);
    if (!task)
        return ENOMEM;
    *task = (struct thread_task){name, run, argument};

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack_size)
        pthread_attr_setstacksize(&attributes, stack_size);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, &attributes, thread_main, task);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (failure)
        free(task);
    return failure;
}

sigset_t thread_hold_signals(void)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS};
    sigset_t held, before;
    sigfillset(&held);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&held, faults[i]);
    pthread_sigmask(SIG_BLOCK, &held, &before);
    return before;
}

void thread_release_signals(const sigset_t *before)
{
    pthread_sigmask(SIG_SETMASK, before, NULL);
}
