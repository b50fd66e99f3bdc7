/* Reads a Perfetto TraceConfig or GpuCounterConfig, text or binary. Any thread may call. */
#pragma once

#include "formats/settings_values.h"

#define CONFIG_SIZE_LIMIT (1 << 20)
#define CONFIG_VALUE_LIMIT 10000

/* Data sources. The second one's legacy_config holds "FLAG=VALUE;" for any setting. */
#define CONFIG_COUNTER_SOURCE "gpu.counters"
#define CONFIG_OWN_SOURCE "gpuprof"

/* Adds what the file sets to `values`, and a line to `notes` for each wish that cannot be met. */
int config_file_read(const char *path, struct setting_values *values, struct text_list *notes,
                     struct error *error);
/* The same for a file's contents. */
int config_file_parse(const char *path, const void *data, size_t size,
                      struct setting_values *values, struct text_list *notes, struct error *error);
