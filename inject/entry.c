/* The ways into libgpuinject.so. A process that uses neither CUDA nor NVTX runs only guest_load. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/macros.h"
#include "collectors/capture_control.h"
#include "collectors/nvtx/nvtx.h"
#include "inject/choice.h"
#include "inject/fork_gate.h"
#include "inject/origin.h"
#include "inject/session.h"

EXPORTED int InitializeInjection(void);
EXPORTED int InitializeInjectionNvtx2(nvtx_export_table_fn *get_export_table);
EXPORTED const char *__asan_default_options(void);

static void (*next_exit)(int);
static atomic_bool usable;

static void guest_before_fork(void)
{
    fork_gate_close();
    capture_before_fork();
}

static void guest_after_fork_in_parent(void)
{
    capture_after_fork_in_parent();
    fork_gate_open();
}

static void guest_after_fork_in_child(void)
{
    fork_gate_forget();
    capture_after_fork_in_child();
    session_forget();
    choice_forget();
}

static void guest_init(void)
{
    void *symbol = dlsym(RTLD_NEXT, "_exit");
    memcpy(&next_exit, &symbol, sizeof symbol);
    fork_gate_init();
    pthread_atfork(guest_before_fork, guest_after_fork_in_parent, guest_after_fork_in_child);
    usable = origin_get()->usable;
}

/* NVTX and CUDA may be called from another library's constructor, before this one runs. */
__attribute__((constructor)) static void guest_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int saved_errno = errno;
    pthread_once(&once, guest_init);
    errno = saved_errno;
}

static bool guest_is_usable(void)
{
    if (!usable)
        guest_load();
    return usable;
}

static bool guest_begin(void)
{
    return guest_is_usable() && session_begin();
}

static bool guest_begin_hooks(bool driver_started)
{
    return guest_is_usable() && choice_for_hooks(driver_started);
}

const struct capture_host capture_host = {guest_begin, guest_begin_hooks};

static void guest_exit_last(int status, void *unused)
{
    (void)status, (void)unused;
    session_finish();
}

/* A handler added during exit runs after the remaining destructors, which may still record. */
__attribute__((destructor)) static void guest_unload(void)
{
    if (on_exit(guest_exit_last, NULL) != 0)
        session_finish();
}

int InitializeInjection(void)
{
    if (guest_is_usable())
        choice_for_driver();
    return 1;
}

int InitializeInjectionNvtx2(nvtx_export_table_fn *get_export_table)
{
    guest_load();
    return nvtx_install(get_export_table);
}

/* Python's forked workers, among others, leave this way, which runs no exit handler. */
EXPORTED void _exit(int status)
{
    session_finish();
    if (next_exit)
        next_exit(status);
    for (;;)
        syscall(SYS_exit_group, status);
}

EXPORTED void _Exit(int status)
{
    _exit(status);
}

/* Without this, a program built with gcc's AddressSanitizer refuses to start under any preload. */
__attribute__((no_sanitize("address"))) const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
