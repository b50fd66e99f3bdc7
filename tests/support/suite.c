#include "tests/support/suite.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    TIMEOUT_S = 120,
    MAX_PATHS = 64
};

static char folder[] = "/tmp/gpuprof-test-XXXXXX";

const char *suite_path(const char *name)
{
    static char paths[MAX_PATHS][PATH_MAX];
    static size_t used;
    char *path = paths[used++ % MAX_PATHS];
    snprintf(path, PATH_MAX, "%s/%d-%s", folder, (int)getpid(), name);
    return path;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

int suite_run(const char *name, const TTest *const *tests, size_t count)
{
    if (!mkdtemp(folder)) {
        perror(folder);
        return EXIT_FAILURE;
    }
    Suite *suite = suite_create(basename(name));
    TCase *cases = tcase_create("all");
    tcase_set_timeout(cases, TIMEOUT_S);
    for (size_t i = 0; i < count; i++)
        tcase_add_test(cases, tests[i]);
    suite_add_tcase(suite, cases);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
