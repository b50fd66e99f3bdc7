/*
 * Stage 1 of the selection, remembered in bounded tables without locks. Any thread may call, after
 * names_start.
 */
#pragma once

#include <stdbool.h>

/* Whether any name filter is set. If not, all names pass. */
extern bool names_are_filtered;

void names_start(void);

/* For a kernel's mangled name, "memcpy" or "memset". An unknown name, NULL, passes. */
bool names_text_passes(const char *name);

/* For a launch. `function` is a CUfunction or CUkernel, and either argument may be NULL. */
bool names_function_passes(void *function, const char *name);

/* Asks the driver; NULL if it will not say. The name lives until the module unloads. */
const char *names_of_function(void *function);

/* A module is unloading, so its handles will be used again. */
void names_forget_functions(void);
