/* A library with its own copy of NVTX, which leaves a range open when it is unloaded. */
#include <nvtx3/nvToolsExt.h>

__attribute__((constructor)) static void plugin_load(void)
{
    nvtxRangePushA("from the plugin");
}
