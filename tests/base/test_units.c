#include "base/units.h"
#include "tests/support/suite.h"

START_TEST(sizes_take_binary_and_decimal_units)
{
    uint64_t bytes = 0;
    ck_assert(units_parse_bytes("1.5G", &bytes, NULL) == 0 && bytes == 1610612736);
    ck_assert(units_parse_bytes("2 MB", &bytes, NULL) == 0 && bytes == 2000000);
    ck_assert(units_parse_bytes("4096", &bytes, NULL) == 0 && bytes == 4096);
}
END_TEST

START_TEST(a_bare_time_is_seconds)
{
    int64_t ns = 0;
    ck_assert(units_parse_duration("0.25", &ns, NULL) == 0 && ns == 250000000);
    ck_assert(units_parse_duration("3us", &ns, NULL) == 0 && ns == 3000);
}
END_TEST

START_TEST(what_is_no_number_is_refused)
{
    const char *bad[] = {"", ".", "-1", "1e3", "nan", "1,5", "1.2.3", "5x", "99999999999999999999"};
    for (size_t i = 0; i < sizeof bad / sizeof bad[0]; i++) {
        uint64_t value;
        int64_t ns;
        ck_assert_int_eq(units_parse_bytes(bad[i], &value, NULL), -1);
        ck_assert_int_eq(units_parse_count(bad[i], UINT64_MAX, &value, NULL), -1);
        ck_assert_int_eq(units_parse_duration(bad[i], &ns, NULL), -1);
    }
}
END_TEST

static void expect(struct units_text got, const char *expected)
{
    ck_assert_str_eq(got.text, expected);
}

START_TEST(figures_have_three_digits)
{
    expect(units_duration(0), "0 ns");
    expect(units_duration(1050), "1.05 us");
    expect(units_duration(-12345), "-12.3 us");
    expect(units_duration(999999), "1.00 ms");
    expect(units_bytes(1572864), "1.50 MiB");
    expect(units_count(1234567), "1,234,567");
}
END_TEST

SUITE(sizes_take_binary_and_decimal_units, a_bare_time_is_seconds, what_is_no_number_is_refused,
      figures_have_three_digits)
