/* Numbers with units, as users type and read them, whatever the locale. Any thread may call. */
#pragma once

#include <stdint.h>

#include "base/error.h"

int units_parse_count(const char *text, uint64_t most, uint64_t *count, struct error *error);
/* "4096", "1.5G", "64MiB": K, M, G, T and KiB... are powers of 1024, kB, MB... of 1000. */
int units_parse_bytes(const char *text, uint64_t *bytes, struct error *error);
/* "250ms", "1.5s", "2m"; ns, us, ms, s, m, min or h. A bare number is seconds. */
int units_parse_duration(const char *text, int64_t *duration_ns, struct error *error);

/* Returned by value, for use inside a call: printf("%s", units_bytes(n).text). */
struct units_text {
    char text[32];
};
struct units_text units_bytes(uint64_t bytes);         /* "1.50 MiB" */
struct units_text units_duration(int64_t duration_ns); /* "12.3 us" */
struct units_text units_count(uint64_t count);         /* "1,234,567" */
