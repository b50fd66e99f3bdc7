#pragma once

#include <stddef.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define EXPORTED __attribute__((visibility("default")))
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define COLD __attribute__((cold, noinline))

/*
 * Thread-local storage for hot paths: one instruction to reach, but taken from the little room that
 * the loader keeps for libraries opened late. Keep each such variable to a few words.
 */
#define FAST_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

/*
 * For the size of a short memcpy or memset on a hot path. Where gcc knows a bound it uses a `rep`
 * instruction, which takes longer to start than the C library takes in all.
 */
static inline size_t size_unbounded(size_t size)
{
    __asm__("" : "+r"(size));
    return size;
}

/* MIN and MAX, which evaluate an argument twice. */
#include <sys/param.h>
