#include "packaging/describe.h"

static int describe_into(const char *path, void (*write_text)(FILE *out))
{
    FILE *out = fopen(path, "w");
    if (out) {
        write_text(out);
        int failed = ferror(out);
        if (fclose(out) == 0 && !failed)
            return 0;
    }
    perror(path);
    return 1;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: describe MANUAL_PAGE COMPLETION_SCRIPT\n", stderr);
        return 2;
    }
    return describe_into(argv[1], manual_write) || describe_into(argv[2], completion_write);
}
