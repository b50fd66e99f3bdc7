/* The one-screen summary that ends a capture. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/error.h"

struct summary_verdict {
    bool empty; /* no call, GPU work or NVTX event */
    bool complete;
};

/* Reads a trace and prints its summary to `stream`, unless that is NULL. */
int summary_print(const char *path, FILE *stream, struct summary_verdict *verdict,
                  struct error *error);
