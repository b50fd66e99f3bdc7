#include "collectors/quiet.h"

#include <string.h>

#include "base/macros.h"

/* Parts of their names. */
static const char *const quiet_parts[] = {
    "Get",          "Query",       "Peek",          "IsCapturing",    "CanAccess",
    "Occupancy",    "Current",     "ElapsedTime",   "CaptureMode",    "Configur",
    "TensorMap",    "ChannelDesc", "SetupArgument", "DeviceTotalMem", "ComputeCapability",
    "ChooseDevice", "cuInit",      "Profiler",      "cuParamSet",     "RetainAllocationHandle",
};

bool quiet_call(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(quiet_parts); i++)
        if (strstr(name, quiet_parts[i]))
            return true;
    return name[0] == '_'; /* the compiler's registration calls */
}
