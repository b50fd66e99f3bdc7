/*
 * The settings of a capture. One table defines each once: its flag, environment variable, config
 * field, help and default. A flag beats a variable, which beats the config file.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

enum setting_group {
    SETTINGS_OUTPUT = 1 << 0,
    SETTINGS_SELECTION = 1 << 1, /* with --config; `report` takes these too */
    SETTINGS_COUNTERS = 1 << 2,
    SETTINGS_CAPTURE = 1 << 3,
    SETTINGS_ALL = 0xf
};

struct setting {
    const char *flag;       /* without its dashes */
    char letter;            /* or 0 */
    const char *value_name; /* NULL for a switch; in [brackets] if it may be left out */
    const char *help;
    enum setting_group group;
};

/* The table's rows in turn, then NULL. */
const struct setting *settings_row(size_t index);

/* A flag as it was given. The value is NULL for a switch, or where it was left out. */
struct setting_flag {
    const char *flag;
    const char *value;
};

struct text_list {
    char **items;
    size_t count;
};

/* The first three are Perfetto's numbers. */
enum name_base {
    NAME_MANGLED,
    NAME_DEMANGLED,
    NAME_FUNCTION,
    NAME_ANY
};

struct name_filter {
    char *glob;
    enum name_base base;
};

#define ACTIVITY_COUNT_ALL UINT32_MAX

struct activity_range {
    uint32_t skip, count;
};

enum nvtx_scope {
    SCOPE_AUTO,
    SCOPE_THREAD,
    SCOPE_PROCESS
};

struct selection {
    struct name_filter *names, *excluded_names;
    size_t name_count, excluded_name_count;
    struct text_list nvtx_includes, nvtx_excludes;
    enum nvtx_scope scope;
    struct activity_range *ranges;
    size_t range_count;
};

struct counter_group {
    char *name;
    char *description; /* or NULL */
    struct text_list metrics;
};

enum capture_mode {
    CAPTURE_ALWAYS,
    CAPTURE_MANUAL,
    CAPTURE_PROFILER_API,
    CAPTURE_NVTX
};

enum collector_choice {
    COLLECTOR_AUTO,
    COLLECTOR_CUPTI,
    COLLECTOR_HOOKS
};

struct settings {
    char *output; /* the pattern, not yet expanded; never NULL */
    bool force, quiet, strict, no_preload;

    struct selection selection;
    bool record_only_selected; /* --record, with its default applied */

    struct text_list counters; /* one set, name or glob an item */
    struct counter_group *counter_groups;
    size_t counter_group_count;
    struct text_list collectives;
    bool replay_collectives;
    int64_t sample_period_ns; /* 0 without --sample-counters */

    enum capture_mode capture;
    char *capture_glob;
    int64_t delay_ns, duration_ns; /* 0 if not set */
    uint64_t max_size_bytes;       /* 0 if not set */
    uint64_t spool_size_bytes;     /* 1 MiB to 1 GiB */
    enum collector_choice collector;
    char *cupti_path; /* or NULL */

    struct text_list notes; /* warnings to show once: what the config file asks for in vain */
};

/*
 * Fills `settings` from the flags, from the GPUPROF_* variables if `environment`, and from the
 * config file that either names. Free them afterwards, after a failure too.
 */
int settings_load(struct settings *settings, const struct setting_flag *flags, size_t flag_count,
                  bool environment, struct error *error);
void settings_free(struct settings *settings);

/* Sets the variables with which a child, in any directory, loads the same settings as the flags. */
int settings_export(const struct setting_flag *flags, size_t flag_count, struct error *error);

/* Whether any filter or range is set. */
bool selection_is_set(const struct selection *selection);

/* Appends the settings as an encoded Perfetto TraceConfig. */
int settings_encode(const struct settings *settings, struct buffer *trace_config,
                    struct error *error);

/* Expands an output pattern's %n, %p, %h, %q{VAR} and %%, for a program's path and a pid. */
int settings_expand_output(const char *pattern, const char *program, int pid, struct buffer *path,
                           struct error *error);
