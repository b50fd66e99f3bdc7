#include "base/thread.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>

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
