/*
 * Inside the settings: values as flags, variables and config files give them, before they are
 * ranked and checked.
 */
#pragma once

#include "formats/settings.h"

/* In the order of the table, which is the order in which they are applied. */
enum setting_id {
    SETTING_OUTPUT,
    SETTING_FORCE,
    SETTING_KERNEL,
    SETTING_KERNEL_EXCLUDE,
    SETTING_NAME_BASE,
    SETTING_NVTX_INCLUDE,
    SETTING_NVTX_EXCLUDE,
    SETTING_NVTX_SCOPE,
    SETTING_SKIP_COUNT,
    SETTING_SKIP,
    SETTING_COUNT,
    SETTING_CONFIG,
    SETTING_COUNTERS,
    SETTING_COUNTER_GROUP,
    SETTING_COLLECTIVE,
    SETTING_REPLAY_COLLECTIVES,
    SETTING_SAMPLE_COUNTERS,
    SETTING_RECORD,
    SETTING_DELAY,
    SETTING_DURATION,
    SETTING_CAPTURE,
    SETTING_MAX_SIZE,
    SETTING_SPOOL_SIZE,
    SETTING_STRICT,
    SETTING_COLLECTOR,
    SETTING_CUPTI,
    SETTING_NO_PRELOAD,
    SETTING_QUIET,
    SETTING_ID_COUNT
};

/* A later one beats an earlier one. */
enum setting_source {
    FROM_NOWHERE,
    FROM_CONFIG,
    FROM_VARIABLE,
    FROM_FLAG
};

#define SETTINGS_DEFAULT_OUTPUT "gpuprof-%n-%p.pftrace"
#define SETTINGS_DEFAULT_SPOOL_BYTES (UINT64_C(128) << 20)

struct setting_value {
    enum setting_id id;
    enum setting_source source;
    enum name_base base; /* of a glob for kernels */
    char *text;
    char *origin; /* for messages: "--skip", "GPUPROF_SKIP" or "file.cfg:3: skip" */
};

/* Zeroed is empty. */
struct setting_values {
    struct setting_value *items;
    size_t count, capacity;
};

/* Copies both strings. The value is valid until the next one is added. */
struct setting_value *settings_values_add(struct setting_values *values, enum setting_id id,
                                          enum setting_source source, const char *text,
                                          const char *origin, struct error *error);
void settings_values_free(struct setting_values *values);

/* Adds a copy of `size` bytes. Returns 0, or -1 if memory ran out. */
int settings_list_add(struct text_list *list, const char *text, size_t size, struct error *error);
void settings_list_free(struct text_list *list);
/* Splits at `;` and drops empty items. Backslashes are plain, but escape before a `;`. */
int settings_list_split(struct text_list *list, const char *joined, struct error *error);
/* Appends an item so that splitting gives it back. */
void settings_list_join(struct buffer *joined, const char *item);

/* Returns a flag's id, or -1 with the nearest flag in the error. */
int settings_find(const char *flag, struct error *error);
/* Whether a setting gathers its values, where others keep the last. */
bool settings_is_list(enum setting_id id);
/* Checks one value and stores it. */
int settings_apply(struct settings *settings, const struct setting_value *value,
                   struct error *error);
/* The word that stands for a choice: "thread" for SETTING_NVTX_SCOPE and SCOPE_THREAD. */
const char *settings_choice_name(enum setting_id id, unsigned choice);
