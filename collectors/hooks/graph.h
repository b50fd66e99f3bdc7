/*
 * CUDA graphs under the hooks. Events cannot be put between a graph's nodes, so a launch is one
 * piece of work. Its nodes are read only to select it by name. Any thread may call.
 */
#pragma once

#include "collectors/hooks/hooked.h"

/* After `exec` was instantiated or updated from `graph`, inside a capture window or not. */
void graph_read(cudaGraphExec_t exec, cudaGraph_t graph);
/* After one of its nodes was given another kernel. */
void graph_add_kernel(struct hooked_call *call, cudaGraphExec_t exec, const void *function);
void graph_forget(cudaGraphExec_t exec);

/* Before a launch. */
void graph_launch(struct hooked_call *call, cudaGraphExec_t exec, cudaStream_t stream);
