/*
 * CUDA graphs under the hooks. Events cannot be put between a graph's nodes, so a launch is one
 * piece of work. Any thread may call.
 */
#pragma once

#include "collectors/hooks/hooked.h"

/* After one of its nodes was given another kernel. */
void graph_set_kernel(struct hooked_call *call, cudaGraphExec_t exec, cudaGraphNode_t node,
                      const void *function);
/* The same for a node of any type. */
void graph_set_node(struct hooked_call *call, cudaGraphExec_t exec, cudaGraphNode_t node,
                    const struct cudaGraphNodeParams *options);
/* After a node of any type was added. */
void graph_add_node(cudaGraph_t graph, cudaGraphNode_t node,
                    const struct cudaGraphNodeParams *options);
/* Before it is destroyed. */
void graph_forget(cudaGraphExec_t exec);
/* Before a launch. */
void graph_launch(struct hooked_call *call, cudaGraphExec_t exec, cudaStream_t stream);
