/*
 * What every part of the gpuprof C API shares.
 *
 * A function that can fail returns 0 or -1, or a pointer or NULL; gpuprof_last_error() then says
 * why. Objects are opaque and are released by their own _free function, which accepts NULL. One
 * object may be read from many threads, but changed only while no other thread uses it.
 *
 * A struct that starts with `size` may grow in later releases. Set `size` before passing one:
 *
 *     struct gpuprof_bandwidth_summary summary = GPUPROF_SIZED(summary);
 */
#ifndef GPUPROF_COMMON_H
#define GPUPROF_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
#define GPUPROF_API extern "C" __attribute__((visibility("default")))
#else
#define GPUPROF_API __attribute__((visibility("default")))
#endif

/* Initializes a variable of a sized struct: its size, and zero for the rest. */
#ifdef __cplusplus
extern "C++" template <typename Sized> inline Sized gpuprof_sized()
{
    Sized value = Sized();
    value.size = sizeof value;
    return value;
}
#define GPUPROF_SIZED(variable) gpuprof_sized<decltype(variable)>()
#else
#define GPUPROF_SIZED(variable)  \
    {                            \
        .size = sizeof(variable) \
    }
#endif

/* The library's version, such as "0.1.0". */
GPUPROF_API const char *gpuprof_version(void);

/* One line on the calling thread's latest failure, valid until its next. Never NULL. */
GPUPROF_API const char *gpuprof_last_error(void);

/* Releases a string or bytes that the library handed over. */
GPUPROF_API void gpuprof_free(void *memory);

#endif
