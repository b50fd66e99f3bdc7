#include "base/clock.h"

#include <string.h>
#include <time.h>

#include "base/file.h"

static int64_t clock_read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

int64_t clock_boot_ns(void)
{
    return clock_read_ns(CLOCK_BOOTTIME);
}

int64_t clock_real_ns(void)
{
    return clock_read_ns(CLOCK_REALTIME);
}

void clock_sleep_ns(int64_t duration_ns)
{
    struct timespec duration = {duration_ns / NS_PER_S, duration_ns % NS_PER_S};
    nanosleep(&duration, NULL);
}

bool clock_counter_is_reliable(void)
{
    char source[32];
    file_read_line("/sys/devices/system/clocksource/clocksource0/current_clocksource", source,
                   sizeof source);
    return strcmp(source, "tsc") == 0;
}
