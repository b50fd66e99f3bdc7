#include "base/sanitizer.h"

#include <dlfcn.h>

bool sanitizer_is_present(void)
{
    if (dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path"))
        return true;
    dlerror();
    return false;
}
