/*
 * The script program, with words that raise SIGTERM at the worst moments:
 *
 *   term-in-lock:N   just after this thread's Nth pthread_mutex_lock from here on
 *   term-in-malloc   while this thread holds the allocator's lock
 */
#include <malloc.h>

#include "tests/programs/script.h"

static _Thread_local long locks_left;

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
    static _Thread_local int (*next)(pthread_mutex_t *);
    if (!next) {
        void *symbol = dlsym(RTLD_NEXT, "pthread_mutex_lock");
        memcpy(&next, &symbol, sizeof next);
    }
    int result = next(mutex);
    if (locks_left && --locks_left == 0)
        raise(SIGTERM);
    return result;
}

static ssize_t raise_on_write(void *cookie, const char *bytes, size_t size)
{
    (void)cookie, (void)bytes;
    raise(SIGTERM);
    return (ssize_t)size;
}

/* glibc prints an arena's figures while it holds the arena's lock. A sanitizer prints nothing. */
static void term_in_malloc(void)
{
    stderr = fopencookie(NULL, "w", (cookie_io_functions_t){.write = raise_on_write});
    setvbuf(stderr, NULL, _IONBF, 0);
    malloc_stats();
    raise(SIGTERM);
}

static bool script_extra(const char *word, const char *value, long number)
{
    (void)value;
    if (is(word, "term-in-lock"))
        locks_left = number;
    else if (is(word, "term-in-malloc"))
        term_in_malloc();
    else
        return false;
    return true;
}
