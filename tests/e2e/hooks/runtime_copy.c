/*
 * Just enough of a runtime to tell its copies apart: cudaMalloc returns COPY. With CALLER it is a
 * plug-in that calls one, and with WRAPPER another preloaded library that wraps the call.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

int cudaMalloc(void **address, size_t size);

#if defined CALLER
int which_copy(void)
{
    void *address;
    return cudaMalloc(&address, 1);
}
#elif defined WRAPPER
int cudaMalloc(void **address, size_t size)
{
    int (*real)(void **, size_t) = dlsym(RTLD_NEXT, "cudaMalloc");
    return 1000 + real(address, size);
}
#else
int cudaMalloc(void **address, size_t size)
{
    return COPY;
}

int cudaGetDeviceCount(int *count)
{
    return 0;
}

int cudaPeekAtLastError(void)
{
    return 0;
}

int cudaGetLastError(void)
{
    return 0;
}

const char *cudaGetErrorName(int error)
{
    return "someError";
}
#endif
