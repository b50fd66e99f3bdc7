/* What a Check suite needs: each test file ends with SUITE(test, test, ...). */
#pragma once

#include <check.h>
#include <stddef.h>

int suite_run(const char *name, const TTest *const *tests, size_t count);

/* A path in a private folder that is removed after the suite. Valid until the test ends. */
const char *suite_path(const char *name);

#define SUITE(...)                                                        \
    int main(int argc, char **argv)                                       \
    {                                                                     \
        (void)argc;                                                       \
        const TTest *const tests[] = {__VA_ARGS__};                       \
        return suite_run(argv[0], tests, sizeof tests / sizeof tests[0]); \
    }
