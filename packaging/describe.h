/* What the build writes from the program's own tables, so that neither can fall behind them. */
#pragma once

#include <stdio.h>

/* gpuprof(1), in roff. */
void manual_write(FILE *out);
/* A script for bash to source. */
void completion_write(FILE *out);
