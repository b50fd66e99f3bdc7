#include "collectors/hooks/graph.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/hash.h"
#include "collectors/cuda/driver.h"
#include "collectors/hooks/launch.h"

#define GRAPH_NAME "CUDA graph"

struct graph {
    UT_hash_handle hh;
    cudaGraphExec_t exec;
    uint32_t id;
    bool passes;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct graph *graphs;
static uint32_t last_id;

static const char *graph_kernel_name(CUgraphNode node)
{
    __typeof__(cuGraphKernelNodeGetParams) *get = DRIVER_FUNCTION(cuGraphKernelNodeGetParams);
    __typeof__(cuFuncGetName) *of_function = DRIVER_FUNCTION(cuFuncGetName);
    __typeof__(cuKernelGetName) *of_kernel = DRIVER_FUNCTION(cuKernelGetName);
    CUDA_KERNEL_NODE_PARAMS kernel = {0};
    const char *name = NULL;
    if (!get || !of_function || !of_kernel || get(node, &kernel) != CUDA_SUCCESS)
        return NULL;
    CUresult result = kernel.func ? of_function(&name, kernel.func) : of_kernel(&name, kernel.kern);
    return result == CUDA_SUCCESS ? name : NULL;
}

static bool graph_passes(CUgraph graph);

/* What cannot be read passes, so that a filter hides nothing that it might have matched. */
static bool graph_node_passes(CUgraphNode node)
{
    __typeof__(cuGraphNodeGetType) *get_type = DRIVER_FUNCTION(cuGraphNodeGetType);
    CUgraphNodeType type;
    if (!get_type || get_type(node, &type) != CUDA_SUCCESS)
        return true;
    if (type == CU_GRAPH_NODE_TYPE_KERNEL) {
        const char *name = graph_kernel_name(node);
        return !name || capture_name_passes(name);
    }
    if (type == CU_GRAPH_NODE_TYPE_GRAPH) {
        __typeof__(cuGraphChildGraphNodeGetGraph) *get_child =
            DRIVER_FUNCTION(cuGraphChildGraphNodeGetGraph);
        CUgraph child;
        return !get_child || get_child(node, &child) != CUDA_SUCCESS || graph_passes(child);
    }
    if (type == CU_GRAPH_NODE_TYPE_MEMCPY || type == CU_GRAPH_NODE_TYPE_MEMSET)
        return capture_name_passes(type == CU_GRAPH_NODE_TYPE_MEMCPY ? "memcpy" : "memset");
    return type == CU_GRAPH_NODE_TYPE_CONDITIONAL;
}

static bool graph_passes(CUgraph graph)
{
    __typeof__(cuGraphGetNodes) *get_nodes = DRIVER_FUNCTION(cuGraphGetNodes);
    size_t count;
    if (!get_nodes || get_nodes(graph, NULL, &count) != CUDA_SUCCESS)
        return true;
    if (!count)
        return false;
    CUgraphNode *nodes = calloc(count, sizeof *nodes);
    bool passes = !nodes || get_nodes(graph, nodes, &count) != CUDA_SUCCESS;
    for (size_t i = 0; !passes && i < count; i++)
        passes = graph_node_passes(nodes[i]);
    free(nodes);
    return passes;
}

/* The caller holds the lock. A graph that was instantiated through the driver is new here. */
static struct graph *graph_find(cudaGraphExec_t exec)
{
    struct graph *graph;
    HASH_FIND_PTR(graphs, &exec, graph);
    if (graph || !(graph = malloc(sizeof *graph)))
        return graph;
    *graph = (struct graph){.exec = exec, .id = ++last_id, .passes = true};
    HASH_ADD_PTR(graphs, exec, graph);
    if (graph->hh.tbl)
        return graph;
    free(graph);
    return NULL;
}

static void graph_set_passes(cudaGraphExec_t exec, bool passes)
{
    pthread_mutex_lock(&lock);
    struct graph *graph = graph_find(exec);
    if (graph)
        graph->passes = passes;
    pthread_mutex_unlock(&lock);
}

void graph_read(cudaGraphExec_t exec, cudaGraph_t graph)
{
    const struct selection *selection = &capture_settings()->selection;
    bool by_name = selection->name_count || selection->excluded_name_count;
    graph_set_passes(exec, !by_name || graph_passes(graph));
}

void graph_add_kernel(struct hooked_call *call, cudaGraphExec_t exec, const void *function)
{
    if (launch_name_passes(call->runtime, function))
        graph_set_passes(exec, true);
}

void graph_forget(cudaGraphExec_t exec)
{
    pthread_mutex_lock(&lock);
    struct graph *graph;
    HASH_FIND_PTR(graphs, &exec, graph);
    if (graph)
        HASH_DEL(graphs, graph);
    pthread_mutex_unlock(&lock);
    free(graph);
}

void graph_launch(struct hooked_call *call, cudaGraphExec_t exec, cudaStream_t stream)
{
    if (!call->recording || !hooked_runs_on(call, stream))
        return;
    struct event *event = &call->work.event;
    event->kind = EVENT_KERNEL;
    event->name = GRAPH_NAME;
    pthread_mutex_lock(&lock);
    const struct graph *graph = graph_find(exec);
    bool passes = !graph || graph->passes;
    event->kernel.graph.id = graph ? graph->id : 0;
    pthread_mutex_unlock(&lock);
    hooked_decide(call, ACTIVITY_LAUNCH, passes);
}
