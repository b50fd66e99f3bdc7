/* ranges four|unique PAIRS THREADS WAVES PAIRS_PER_S: NVTX push and pop, in waves of threads. */
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/measure.h"

enum {
    MAX_THREADS = 16,
    PACE_STEP = 1000
};

static bool unique;
static long pairs_per_thread, pairs_per_s;
static _Atomic int64_t total_ns;

/* Counts in place: formatting a number would cost more than what is measured. */
static void increment(char *last_digit)
{
    while (++*last_digit > '9')
        *last_digit-- = '0';
}

static void *push_and_pop(void *unused)
{
    static const char *const names[] = {"load", "forward", "backward", "optimizer"};
    char name[] = "aten::slice, op_id = 0000000000";
    int64_t start_ns = measure_now_ns();
    for (long i = 0; i < pairs_per_thread; i++) {
        if (unique)
            increment(name + sizeof name - 2);
        nvtxRangePushA(unique ? name : names[i & 3]);
        nvtxRangePop();
        if (pairs_per_s && i % PACE_STEP == 0) {
            measure_pace(start_ns, i, pairs_per_s);
            if (i % (100L * PACE_STEP) == 0)
                measure_memory();
        }
    }
    total_ns += measure_now_ns() - start_ns;
    return unused;
}

int main(int argc, char **argv)
{
    if (argc != 6)
        return 2;
    long pairs = atol(argv[2]), thread_count = atol(argv[3]), waves = atol(argv[4]);
    if (thread_count < 1 || thread_count > MAX_THREADS || waves < 1)
        return 2;
    unique = strcmp(argv[1], "unique") == 0;
    pairs_per_thread = pairs / thread_count / waves;
    pairs_per_s = atol(argv[5]);

    nvtxMarkA("starts the profiler, which is not what is timed here");
    for (long wave = 0; wave < waves; wave++) {
        pthread_t threads[MAX_THREADS];
        for (long i = 0; i < thread_count; i++)
            pthread_create(&threads[i], NULL, push_and_pop, NULL);
        for (long i = 0; i < thread_count; i++)
            pthread_join(threads[i], NULL);
    }
    printf("ns %f\n", (double)total_ns / (double)pairs);
    measure_print();
    return 0;
}
