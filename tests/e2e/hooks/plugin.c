/* Calls one CUDA runtime and prints all that a program can see of it. Built by test_hooks.py. */
#include <cuda_runtime_api.h>
#include <errno.h>
#include <stdio.h>

cudaError_t cudaMemcpy_ptds(void *to, const void *from, size_t size, enum cudaMemcpyKind kind);
void plugin_run(void);

#define SHOW(call) (errno = EDOM, show(#call, call))

static void show(const char *call, cudaError_t result)
{
    int kept_errno = errno == EDOM;
    printf("%s = %d, last %d, errno kept %d\n", call, result, cudaPeekAtLastError(), kept_errno);
}

void plugin_run(void)
{
    void *memory = NULL;
    int count = 0, version = 0;
    char host[8];
    dim3 one = {1, 1, 1};
    /* The runtime's own start changes errno. */
    printf("first %s\n", cudaGetErrorName(cudaMalloc(&memory, 64)));
    cudaRuntimeGetVersion(&version);
    printf("CUDA %d\n", version / 1000);
    SHOW(cudaGetDeviceCount(&count));
    SHOW(cudaMemcpy(host, memory, sizeof host, cudaMemcpyDeviceToHost));
    SHOW(cudaMemcpy_ptds(host, memory, sizeof host, cudaMemcpyDeviceToHost));
    SHOW(cudaMemsetAsync(memory, 0, sizeof host, NULL));
    SHOW(cudaLaunchKernel((const void *)plugin_run, one, one, NULL, 0, NULL));
    SHOW(cudaLaunchKernelExC(NULL, NULL, NULL));
    SHOW(cudaMemcpy3D(NULL));
    SHOW(cudaGraphLaunch(NULL, NULL));
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaFree(memory));
    fflush(stdout);
}
