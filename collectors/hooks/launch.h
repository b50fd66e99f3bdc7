/* Kernel launches under the hooks, and what is remembered of each kernel. Any thread may call. */
#pragma once

#include "collectors/hooks/hooked.h"

/* Before a launch. `function` is a kernel's host function or a cudaKernel_t. */
void launch_kernel(struct hooked_call *call, const void *function, const cudaLaunchConfig_t *config,
                   bool cooperative);

/* Code was loaded or unloaded, so an address may now stand for another kernel. Takes no lock. */
void launch_forget_kernels(void);
