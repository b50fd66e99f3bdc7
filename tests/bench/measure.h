/* What a benchmark program measures of itself. Figures go to stdout as lines of "NAME VALUE". */
#pragma once

#include <stdint.h>

int64_t measure_now_ns(void);

/* Sleeps until `done` things are due at `per_s` from `start_ns`. A rate of 0 never sleeps. */
void measure_pace(int64_t start_ns, long done, long per_s);

/* Keeps the peaks of anonymous memory and of resident spool pages, which measure_print gives. */
void measure_memory(void);
/* Prints those, and the processor time of the profiler's writer thread. */
void measure_print(void);
