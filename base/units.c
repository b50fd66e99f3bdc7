#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/macros.h"

struct unit {
    const char *name;
    uint64_t factor;
};

#define KIB(power) (UINT64_C(1) << (10 * (power)))

static const struct unit byte_units[] = {
    {"", 1},       {"B", 1},        {"K", KIB(1)},      {"M", KIB(2)},         {"G", KIB(3)},
    {"T", KIB(4)}, {"KiB", KIB(1)}, {"MiB", KIB(2)},    {"GiB", KIB(3)},       {"TiB", KIB(4)},
    {"kB", 1000},  {"MB", 1000000}, {"GB", 1000000000}, {"TB", 1000000000000},
};

static const struct unit time_units[] = {
    {"", NS_PER_S},         {"ns", 1},       {"us", NS_PER_US},    {"µs", NS_PER_US},
    {"ms", NS_PER_MS},      {"s", NS_PER_S}, {"m", 60 * NS_PER_S}, {"min", 60 * NS_PER_S},
    {"h", 3600 * NS_PER_S},
};

/* Reads a decimal number and its unit; false if it is none, or not below 2^63. */
static bool units_parse(const char *text, const struct unit *units, size_t count, uint64_t *result)
{
    long double number = 0, divisor = 1;
    bool digits = false, point = false;
    for (; isdigit((unsigned char)*text) || (*text == '.' && !point); text++) {
        if (*text == '.') {
            point = true;
            continue;
        }
        digits = true;
        number = number * 10 + (*text - '0');
        divisor *= point ? 10 : 1;
    }
    text += strspn(text, " ");
    for (size_t i = 0; digits && i < count; i++) {
        long double value = number * units[i].factor / divisor + 0.5L;
        if (strcasecmp(text, units[i].name) == 0 && value < (long double)INT64_MAX) {
            *result = (uint64_t)value;
            return true;
        }
    }
    return false;
}

int units_parse_count(const char *text, uint64_t most, uint64_t *count, struct error *error)
{
    uint64_t value = 0;
    bool valid = *text;
    for (const char *digit = text; valid && *digit; digit++)
        valid = isdigit((unsigned char)*digit) && !__builtin_mul_overflow(value, 10, &value) &&
                !__builtin_add_overflow(value, *digit - '0', &value);
    if (!valid || value > most)
        return error_set(error, "'%s' is not a whole number from 0 to %" PRIu64, text, most);
    *count = value;
    return 0;
}

int units_parse_bytes(const char *text, uint64_t *bytes, struct error *error)
{
    if (!units_parse(text, byte_units, COUNT_OF(byte_units), bytes))
        return error_set(error, "'%s' is not a size; write it like 4096, 64M or 1.5GB", text);
    return 0;
}

int units_parse_duration(const char *text, int64_t *duration_ns, struct error *error)
{
    uint64_t value;
    if (!units_parse(text, time_units, COUNT_OF(time_units), &value))
        return error_set(error, "'%s' is not a time; write it like 250ms, 1.5s or 2m", text);
    *duration_ns = (int64_t)value;
    return 0;
}

/* Three significant digits in the largest of the ascending `units` that keeps them at 1 or more. */
static struct units_text units_format(const char *sign, uint64_t value, const struct unit *units,
                                      size_t count)
{
    size_t i = 0;
    while (i + 1 < count && (double)value >= 0.9995 * (double)units[i + 1].factor)
        i++;
    double scaled = (double)value / (double)units[i].factor;
    int decimals = i == 0 || scaled >= 99.95 ? 0 : scaled >= 9.995 ? 1 : 2;
    uint64_t shift = decimals == 2 ? 100 : decimals == 1 ? 10 : 1;
    uint64_t digits = (uint64_t)(scaled * (double)shift + 0.5);
    struct units_text result;
    /* A precision of 0 prints nothing for 0, and integers need no locale's decimal point. */
    snprintf(result.text, sizeof result.text, "%s%" PRIu64 "%s%.*u %.3s", sign, digits / shift,
             decimals ? "." : "", decimals, (unsigned)(digits % shift), units[i].name);
    return result;
}

struct units_text units_bytes(uint64_t bytes)
{
    static const struct unit units[] = {
        {"B", 1}, {"KiB", KIB(1)}, {"MiB", KIB(2)}, {"GiB", KIB(3)}, {"TiB", KIB(4)}};
    return units_format("", bytes, units, COUNT_OF(units));
}

struct units_text units_duration(int64_t duration_ns)
{
    static const struct unit units[] = {
        {"ns", 1}, {"us", NS_PER_US}, {"ms", NS_PER_MS}, {"s", NS_PER_S}};
    uint64_t size = duration_ns < 0 ? -(uint64_t)duration_ns : (uint64_t)duration_ns;
    return units_format(duration_ns < 0 ? "-" : "", size, units, COUNT_OF(units));
}

struct units_text units_count(uint64_t count)
{
    char digits[24];
    int size = snprintf(digits, sizeof digits, "%" PRIu64, count);
    struct units_text result;
    char *out = result.text;
    for (int i = 0; i < size; i++) {
        if (i && (size - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits[i];
    }
    *out = '\0';
    return result;
}
