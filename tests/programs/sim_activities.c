/*
 * Does what its arguments say, a word an action, so that a test spells out its own program.
 * Launches, copies and memsets are numbered from 1 as they are written: the number is the grid or
 * the bytes.
 *
 *     k:NAME copy set            an activity
 *     push:NAME pop              a range; with dpush and dpop, in another domain
 *     start:NAME end             a start/end range
 *     capture ... instantiate    makes the graph, which `graph` launches
 *     if                         while capturing: the rest goes into a conditional node's body
 *     node:NAME                  gives the graph's first node that kernel
 *     bad:NAME                   a launch that fails
 *     thread:NAME ... join       runs the words between on a thread of that name
 *     unload                     unloads the last kernel, whose handle may then be reused
 */
#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "tests/apps/app.h"

static char **words;
static unsigned number;
static cudaStream_t stream;
static void *memory;
static cudaLibrary_t library;
static cudaGraph_t outermost, innermost;
static cudaGraphExec_t graph;
static nvtxDomainHandle_t domain;
static nvtxRangeId_t range;

static void run_words(void);

static void *kernel_named(const char *name)
{
    char ptx[1024];
    cudaKernel_t kernel = NULL;
    snprintf(ptx, sizeof ptx,
             ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry %s() { ret; }\n",
             name);
    CHECK(cudaLibraryLoadData(&library, ptx, NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cudaLibraryGetKernel(&kernel, library, name));
    return kernel;
}

static cudaError_t launch(const char *name, unsigned threads)
{
    return cudaLaunchKernel(kernel_named(name), (dim3){++number, 1, 1}, (dim3){threads, 1, 1}, NULL,
                            0, stream);
}

static void capture(void)
{
    CHECK(outermost ? cudaGraphDestroy(outermost) : cudaSuccess);
    outermost = NULL;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
}

static void end_capture(void)
{
    CHECK(cudaStreamEndCapture(stream, &innermost));
    outermost = outermost ? outermost : innermost;
}

static void capture_body(void)
{
    cudaGraphNode_t node = NULL;
    struct cudaGraphNodeParams options = {.type = cudaGraphNodeTypeConditional,
                                          .conditional.size = 1};
    end_capture();
    CHECK(cudaGraphConditionalHandleCreate(&options.conditional.handle, outermost, 1,
                                           cudaGraphCondAssignDefault));
#if CUDART_VERSION >= 13000
    CHECK(cudaGraphAddNode(&node, innermost, NULL, NULL, 0, &options));
#else
    CHECK(cudaGraphAddNode(&node, innermost, NULL, 0, &options));
#endif
    CHECK(cudaStreamBeginCaptureToGraph(stream, options.conditional.phGraph_out[0], NULL, NULL, 0,
                                        cudaStreamCaptureModeRelaxed));
}

static void set_node(const char *name)
{
    cudaGraphNode_t node = NULL;
    size_t count = 1;
    struct cudaGraphNodeParams options = {.type = cudaGraphNodeTypeKernel,
                                          .kernel = {.func = kernel_named(name),
                                                     .gridDim = {++number, 1, 1},
                                                     .blockDim = {32, 1, 1}}};
    CHECK(cudaGraphGetNodes(outermost, &node, &count));
    CHECK(cudaGraphExecNodeSetParams(graph, node, &options));
}

static void instantiate(void)
{
    end_capture();
    CHECK(cudaGraphInstantiateWithFlags(&graph, outermost, 0));
}

static void *run_thread(void *name)
{
    CHECK(pthread_setname_np(pthread_self(), name));
    run_words();
    return NULL;
}

static bool do_range(const char *verb, const char *name)
{
    nvtxEventAttributes_t attributes = {.version = NVTX_VERSION,
                                        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                        .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                        .message.ascii = name};
    if (strcmp(verb, "push") == 0)
        nvtxRangePushA(name);
    else if (strcmp(verb, "pop") == 0)
        nvtxRangePop();
    else if (strcmp(verb, "dpush") == 0)
        nvtxDomainRangePushEx(domain, &attributes);
    else if (strcmp(verb, "dpop") == 0)
        nvtxDomainRangePop(domain);
    else if (strcmp(verb, "start") == 0)
        range = nvtxRangeStartA(name);
    else if (strcmp(verb, "end") == 0)
        nvtxRangeEnd(range);
    else
        return false;
    return true;
}

static void do_word(const char *verb, char *name)
{
    static char host[KIB];
    pthread_t thread;
    if (strcmp(verb, "k") == 0)
        CHECK(launch(name, 32));
    else if (strcmp(verb, "bad") == 0)
        EXPECT(launch(name, 4096) != cudaSuccess);
    else if (strcmp(verb, "copy") == 0)
        CHECK(cudaMemcpyAsync(memory, host, ++number, cudaMemcpyHostToDevice, stream));
    else if (strcmp(verb, "set") == 0)
        CHECK(cudaMemsetAsync(memory, 0, ++number, stream));
    else if (strcmp(verb, "capture") == 0)
        capture();
    else if (strcmp(verb, "if") == 0)
        capture_body();
    else if (strcmp(verb, "node") == 0)
        set_node(name);
    else if (strcmp(verb, "instantiate") == 0)
        instantiate();
    else if (strcmp(verb, "graph") == 0)
        CHECK(cudaGraphLaunch(graph, stream));
    else if (strcmp(verb, "unload") == 0)
        CHECK(cudaStreamSynchronize(stream) || cudaLibraryUnload(library));
    else if (strcmp(verb, "thread") == 0)
        CHECK(pthread_create(&thread, NULL, run_thread, name) || pthread_join(thread, NULL));
    else
        EXPECT(do_range(verb, name));
}

static void run_words(void)
{
    while (*words) {
        char *name = *words++;
        const char *verb = strsep(&name, ":");
        if (strcmp(verb, "join") == 0)
            return;
        do_word(verb, name ? name : (char *)"");
    }
}

int main(int argc, char **argv)
{
    (void)argc;
    words = argv + 1;
    domain = nvtxDomainCreateA("other");
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cudaMalloc(&memory, KIB));
    run_words();
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaFree(memory));
    puts("script: ok");
    return 0;
}
