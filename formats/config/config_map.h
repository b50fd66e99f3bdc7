/* What the fields of a Perfetto config mean as settings. Any thread may call. */
#pragma once

#include "formats/config/config_text.h"
#include "formats/settings_values.h"

struct config_map {
    const char *path;
    bool has_lines; /* false for a binary file */
    struct setting_values *values;
    struct text_list *notes;
    struct error *error;
    bool instrumented; /* one data source has chosen activities already */
};

/* Checks a parsed TraceConfig or GpuCounterConfig, and adds its values and notes. */
int config_map_root(struct config_map *map, const struct config_node *root);
