/* Threads of our own, which never take a signal meant for the program. */
#pragma once

#include <pthread.h>
#include <stddef.h>

/* Starts a named thread with all signals blocked; a `stack_size` of 0 is the default. 0 or errno.
 */
int thread_start(pthread_t *thread, const char *name, size_t stack_size, void *(*run)(void *),
                 void *argument);
