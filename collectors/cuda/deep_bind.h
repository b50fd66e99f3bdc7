/*
 * CUPTI opens libnvperf_host with RTLD_DEEPBIND, at which the address and thread sanitizers end the
 * program. The flag changes nothing, since the library is already loaded by then.
 */
#pragma once

/*
 * In a process with a sanitizer, takes that flag out of the loaded CUPTI's calls to dlopen; in any
 * other, does nothing. Any thread may call.
 */
void deep_bind_disarm(void);
