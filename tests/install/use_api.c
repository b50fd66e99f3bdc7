/* A user's program, built against an installation. */
#include <gpuprof/gpuprof.h>

int main(void)
{
    return printf("gpuprof %s\n", gpuprof_version()) < 0;
}
