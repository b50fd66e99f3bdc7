#include "inject/fork_gate.h"

#include <stdatomic.h>

#include "base/clock.h"
#include "base/sanitizer.h"

#define POLL_NS (NS_PER_MS / 10)

static atomic_bool needed;
static atomic_int inside_count, fork_count;

void fork_gate_init(void)
{
    needed = sanitizer_is_present();
}

void fork_gate_enter(void)
{
    for (inside_count++; needed && fork_count; inside_count++) {
        inside_count--;
        clock_sleep_ns(POLL_NS);
    }
}

void fork_gate_leave(void)
{
    inside_count--;
}

void fork_gate_close(void)
{
    fork_count++;
    int64_t deadline_ns = clock_boot_ns() + NS_PER_S;
    while (needed && inside_count && clock_boot_ns() < deadline_ns)
        clock_sleep_ns(POLL_NS);
}

void fork_gate_open(void)
{
    fork_count--;
}

void fork_gate_forget(void)
{
    inside_count = 0;
    fork_count = 0;
}
