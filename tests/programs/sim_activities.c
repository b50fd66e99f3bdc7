/*
 * Does what its arguments say, a word an action, so that a test spells out its own program.
 * Launches, copies and memsets are numbered from 1 as they are written: the number is the grid or
 * the bytes.
 *
 *     k:NAME copy set            an activity
 *     push:NAME pop              a range; with dpush and dpop, in another domain
 *     start:NAME end             a start/end range
 *     capture ... instantiate    makes the graph, which `graph` launches
 *     thread:NAME ... join       runs the words between on a thread of that name
 *     unload                     unloads the last kernel, whose handle may then be reused
 */
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "tests/apps/app.h"

static char **words;
static unsigned number;
static CUcontext context;
static CUstream stream;
static CUdeviceptr memory;
static CUmodule module;
static CUgraphExec graph;
static nvtxDomainHandle_t domain;
static nvtxRangeId_t range;

static void run_words(void);

static void launch(const char *name)
{
    char ptx[1024];
    CUfunction function = NULL;
    snprintf(ptx, sizeof ptx,
             ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry %s() { ret; }\n",
             name);
    CHECK(cuModuleLoadData(&module, ptx));
    CHECK(cuModuleGetFunction(&function, module, name));
    CHECK(cuLaunchKernel(function, ++number, 1, 1, 32, 1, 1, 0, stream, NULL, NULL));
}

static void instantiate(void)
{
    CUgraph captured = NULL;
    CHECK(cuStreamEndCapture(stream, &captured));
    CHECK(cuGraphInstantiateWithFlags(&graph, captured, 0));
    CHECK(cuGraphDestroy(captured));
}

static void *run_thread(void *name)
{
    CHECK(pthread_setname_np(pthread_self(), name));
    CHECK(cuCtxSetCurrent(context));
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
        launch(name);
    else if (strcmp(verb, "copy") == 0)
        CHECK(cuMemcpyHtoDAsync(memory, host, ++number, stream));
    else if (strcmp(verb, "set") == 0)
        CHECK(cuMemsetD8Async(memory, 0, ++number, stream));
    else if (strcmp(verb, "capture") == 0)
        CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    else if (strcmp(verb, "instantiate") == 0)
        instantiate();
    else if (strcmp(verb, "graph") == 0)
        CHECK(cuGraphLaunch(graph, stream));
    else if (strcmp(verb, "unload") == 0)
        CHECK(cuStreamSynchronize(stream) || cuModuleUnload(module));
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
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CHECK(cuMemAlloc(&memory, KIB));
    run_words();
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuMemFree(memory));
    puts("script: ok");
    return 0;
}
