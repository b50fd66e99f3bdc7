/* Scenes for the hook collector, chosen by the first argument. Any surprise exits with 1. */
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cuda_profiler_api.h>

#define EXPECT(value, call) expect(value, (int)(call), #call)
#define OK(call) EXPECT(0, call)

static void expect(int wanted, int result, const char *call)
{
    if (result != wanted) {
        printf("%s gave %d, not %d\n", call, result, wanted);
        exit(1);
    }
}

static const void *kernel_named(const char *name)
{
    cudaLibrary_t library;
    cudaKernel_t kernel;
    OK(cudaLibraryLoadData(&library, "image", NULL, NULL, 0, NULL, NULL, 0));
    OK(cudaLibraryGetKernel(&kernel, library, name));
    return kernel;
}

static void launch(const void *kernel, int times, cudaStream_t stream)
{
    for (int i = 1; i <= times; i++)
        OK(cudaLaunchKernel(kernel, (dim3){i % 100, 2, 1}, (dim3){64, 1, 1}, NULL, 0, stream));
}

static cudaStream_t new_stream(void)
{
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static cudaGraphExec_t end_capture(cudaStream_t stream)
{
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&exec, graph, 0));
    return exec;
}

static void scene_basic(void)
{
    static char host[4096];
    void *memory;
    OK(cudaMalloc(&memory, sizeof host));
    OK(cudaMemcpy(memory, host, sizeof host, cudaMemcpyDefault));
    launch(kernel_named("alpha"), 4, NULL);
    launch(kernel_named("beta"), 3, NULL);
    OK(cudaDeviceSynchronize());
    OK(cudaFree(memory));
}

static void scene_graphs(void)
{
    const char *names[] = {"alpha", "beta"};
    cudaStream_t stream = new_stream();
    for (int i = 0; i < 2; i++) {
        const void *kernel = kernel_named(names[i]);
        OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        launch(kernel, 2, stream);
        cudaGraphExec_t exec = end_capture(stream);
        for (int times = 0; times <= i; times++)
            OK(cudaGraphLaunch(exec, stream));
        OK(cudaGraphExecDestroy(exec));
    }
    OK(cudaDeviceSynchronize());
}

/* Enough launches that their events are created, polled and reused. */
static void *launch_many(void *stream)
{
    const void *kernel = kernel_named("beta");
    for (int i = 0; i < 50; i++)
        launch(kernel, 50, stream);
    return NULL;
}

static void scene_capture(void)
{
    cudaStream_t captured, other = new_stream();
    const void *kernel = kernel_named("alpha");
    pthread_t thread;
    OK(cudaStreamCreate(&captured));
    launch(kernel, 1, captured);
    OK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
    launch(kernel, 2, captured);
    OK(pthread_create(&thread, NULL, launch_many, other));
    launch_many(other);
    OK(pthread_join(thread, NULL));
    OK(cudaGraphLaunch(end_capture(captured), captured));
    OK(cudaDeviceSynchronize());
}

static void scene_errors(void)
{
    void *memory;
    const void *kernel = kernel_named("alpha");
    EXPECT(cudaErrorMemoryAllocation, cudaMalloc(&memory, (size_t)1 << 50));
    launch(kernel, 1, NULL);
    scene_basic();
    EXPECT(cudaErrorMemoryAllocation, cudaGetLastError());
    scene_basic();
    OK(cudaGetLastError());
}

static void scene_queries(void)
{
    int answer;
    OK(cudaGetDeviceCount(&answer));
    OK(cudaGetDeviceCount(&answer));
    OK(cudaGetDevice(&answer));
}

/* Under GPUSIM_FAIL, the second poll finds that the stream's work has faulted. */
static void scene_failed_queries(void)
{
    int answer;
    cudaStream_t stream = new_stream();
    OK(cudaDeviceGetAttribute(&answer, cudaDevAttrWarpSize, 0));
    EXPECT(cudaErrorInvalidDevice, cudaDeviceGetAttribute(&answer, cudaDevAttrWarpSize, 99));
    OK(cudaStreamQuery(stream));
    EXPECT(cudaErrorIllegalAddress, cudaStreamQuery(stream));
    launch(kernel_named("stuck"), 1, stream);
    EXPECT(cudaErrorNotReady, cudaStreamQuery(stream));
}

static void scene_failed_polls(void)
{
    cudaStream_t stream = new_stream();
    for (int i = 0; i < 1500; i++)
        EXPECT(cudaErrorIllegalAddress, cudaStreamQuery(stream));
}

static void scene_reset(void)
{
    scene_basic();
    OK(cudaDeviceReset());
    scene_basic();
}

static void scene_window(void)
{
    scene_basic();
    OK(cudaProfilerStart());
    launch(kernel_named("inside"), 2, NULL);
    OK(cudaDeviceSynchronize());
    OK(cudaProfilerStop());
    scene_basic();
}

static void in_child(void (*scene)(void))
{
    int status;
    if (fork() == 0) {
        scene();
        _exit(0);
    }
    wait(&status);
    OK(status);
}

static void scene_refused(void)
{
    void *memory;
    EXPECT(cudaErrorInitializationError, cudaMalloc(&memory, 1));
}

static void scene_forks(void)
{
    in_child(scene_basic);
    scene_basic();
    in_child(scene_refused);
}

/* Leaves a kernel running, under GPUSIM_HANG, until its input ends. */
static void scene_stuck(void)
{
    scene_basic();
    launch(kernel_named("stuck"), 1, new_stream());
    printf("%d\n", getpid());
    fflush(stdout);
    getchar();
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenes[] = {
        {"basic", scene_basic},           {"graphs", scene_graphs},     {"capture", scene_capture},
        {"errors", scene_errors},         {"reset", scene_reset},       {"window", scene_window},
        {"forks", scene_forks},           {"stuck", scene_stuck},       {"queries", scene_queries},
        {"failed", scene_failed_queries}, {"polls", scene_failed_polls}};
    for (size_t i = 0; argc == 2 && i < sizeof scenes / sizeof scenes[0]; i++) {
        if (strcmp(argv[1], scenes[i].name) == 0) {
            scenes[i].run();
            return 0;
        }
    }
    return 2;
}
