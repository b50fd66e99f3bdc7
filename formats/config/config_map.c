#include "formats/config/config_map.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "base/text.h"
#include "formats/config/config.pb-c.h"
#include "formats/config/config_check.h"
#include "formats/config/config_file.h"

/* A field whose value is a setting's, followed by a unit if it is a number. */
struct plain_field {
    const char *name;
    enum setting_id id;
    const char *unit;
};

static const struct plain_field trace_fields[] = {
    {"duration_ms", SETTING_DURATION, "ms"},
    {"max_file_size_bytes", SETTING_MAX_SIZE, ""},
};

static const struct plain_field sampling_fields[] = {
    {"activity_tx_include_globs", SETTING_NVTX_INCLUDE, NULL},
    {"activity_tx_exclude_globs", SETTING_NVTX_EXCLUDE, NULL},
};

static const struct plain_field range_fields[] = {
    {"skip", SETTING_SKIP, ""},
    {"count", SETTING_COUNT, ""},
};

/* Fields of TraceConfig that would change what is recorded, and that we cannot follow. */
static const struct {
    const char *name, *number, *note;
} unmet_fields[] = {
    {"deferred_start", "12", "deferred_start is ignored; use --capture manual"},
    {"trigger_config", "17", "trigger_config is ignored; use --capture"},
    {"trace_filter", "33", "trace_filter is ignored: nothing is removed from the trace"},
    {"cmd_trace_start_delay", "35", "cmd_trace_start_delay is ignored; use --delay"},
};

/* Suffixes of gpu.counters that other makers' drivers register. */
static const char *const other_vendors[] = {"adreno", "amd",  "arm",      "i915",    "intel",
                                            "mali",   "msm",  "panfrost", "panthor", "powervr",
                                            "pvr",    "qcom", "v3d"};

static bool is_named(const struct config_node *node, const char *name)
{
    return strcmp(node->name, name) == 0;
}

static const struct config_node *child_named(const struct config_node *message, const char *name)
{
    const struct config_node *node = message ? message->children : NULL;
    while (node && !is_named(node, name))
        node = node->next;
    return node;
}

static uint64_t child_number(const struct config_node *message, const char *name, uint64_t absent)
{
    const struct config_node *node = child_named(message, name);
    return node ? config_check_number(node) : absent;
}

/* Puts file and line before a text. */
static int map_place(const struct config_map *map, const struct config_node *node,
                     struct error *text)
{
    return map->has_lines ? error_prefix(text, "%s:%u", map->path, node->line)
                          : error_prefix(text, "%s", map->path);
}

static int map_fail(struct config_map *map, const struct config_node *node, const char *cause)
{
    error_set(map->error, "%s", cause);
    return map_place(map, node, map->error);
}

static int map_note(struct config_map *map, const struct config_node *node, const char *note)
{
    struct error line;
    error_set(&line, "%s", note);
    map_place(map, node, &line);
    return settings_list_add(map->notes, line.text, strlen(line.text), map->error);
}

static int map_add(struct config_map *map, const struct config_node *node, enum setting_id id,
                   const char *text)
{
    if (map->values->count >= CONFIG_VALUE_LIMIT) {
        error_set(map->error, "a config may hold at most %d values", CONFIG_VALUE_LIMIT);
        return map_place(map, node, map->error);
    }
    struct error origin;
    error_set(&origin, "%s", node->name);
    map_place(map, node, &origin);
    return settings_values_add(map->values, id, FROM_CONFIG, text, origin.text, map->error) ? 0
                                                                                            : -1;
}

static int map_add_number(struct config_map *map, const struct config_node *node,
                          enum setting_id id, const char *unit)
{
    char text[32];
    snprintf(text, sizeof text, "%" PRIu64 "%s", config_check_number(node), unit);
    return map_add(map, node, id, text);
}

static int map_plain_fields(struct config_map *map, const struct config_node *message,
                            const struct plain_field *fields, size_t count)
{
    for (const struct config_node *node = message->children; node; node = node->next)
        for (const struct plain_field *field = fields; field < fields + count; field++)
            if (is_named(node, field->name) &&
                (field->unit ? map_add_number(map, node, field->id, field->unit)
                             : map_add(map, node, field->id, node->text)) < 0)
                return -1;
    return 0;
}

static int map_check(struct config_map *map, const struct config_node *message,
                     const ProtobufCMessageDescriptor *type)
{
    const struct config_node *fault = config_check_fields(message, type, map->error);
    return fault ? map_place(map, fault, map->error) : 0;
}

/* For a message that is all ours, where a field from a newer Perfetto must not pass unseen. */
static int map_check_whole(struct config_map *map, const struct config_node *message,
                           const ProtobufCMessageDescriptor *type)
{
    if (map_check(map, message, type) < 0)
        return -1;
    for (const struct config_node *node = message->children; node; node = node->next)
        if (!protobuf_c_message_descriptor_get_field_by_name(type, node->name)) {
            struct error note;
            error_set(&note, "field %s of %s is unknown, and ignored", node->name,
                      type->short_name);
            return map_note(map, node, note.text);
        }
    return 0;
}

static int map_name_filter(struct config_map *map, const struct config_node *filter)
{
    if (map_check_whole(map, filter, &config__activity_name_filter__descriptor) < 0)
        return -1;
    const struct config_node *glob = child_named(filter, "name_glob");
    if (!glob)
        return map_fail(map, filter, "activity_name_filters needs a name_glob");
    if (map_add(map, glob, SETTING_KERNEL, glob->text) < 0)
        return -1;
    map->values->items[map->values->count - 1].base =
        (enum name_base)child_number(filter, "name_base", NAME_MANGLED);
    return 0;
}

static int map_range(struct config_map *map, const struct config_node *range, bool alone)
{
    if (map_check_whole(map, range, &config__activity_range__descriptor) < 0)
        return -1;
    /* As two settings, so that --count changes the count and keeps the file's skip. */
    if (alone && range->children)
        return map_plain_fields(map, range, range_fields, COUNT_OF(range_fields));
    char text[48];
    snprintf(text, sizeof text, "%" PRIu64 ":%" PRIu64, child_number(range, "skip", 0),
             child_number(range, "count", ACTIVITY_COUNT_ALL));
    return map_add(map, range, SETTING_SKIP_COUNT, text);
}

static int map_sampling(struct config_map *map, const struct config_node *sampling)
{
    if (map_check_whole(map, sampling, &config__instrumented_sampling_config__descriptor) < 0)
        return -1;
    size_t range_count = 0;
    for (const struct config_node *node = sampling->children; node; node = node->next)
        range_count += is_named(node, "activity_ranges");
    for (const struct config_node *node = sampling->children; node; node = node->next) {
        if (is_named(node, "activity_name_filters") && map_name_filter(map, node) < 0)
            return -1;
        if (is_named(node, "activity_ranges") && map_range(map, node, range_count == 1) < 0)
            return -1;
    }
    return map_plain_fields(map, sampling, sampling_fields, COUNT_OF(sampling_fields));
}

static bool is_instrumented(const struct config_node *counters)
{
    return child_number(counters, "instrumented_sampling", false) ||
           child_named(counters, "instrumented_sampling_config");
}

/* Ids are a driver's own, and NVIDIA's metrics have none. The usual set stands in for them. */
static int map_counter_ids(struct config_map *map, const struct config_node *counters)
{
    const struct config_node *ids = child_named(counters, "counter_ids");
    if (!ids)
        return 0;
    if (child_named(counters, "counter_names"))
        return map_note(map, ids, "counter_ids is ignored, as NVIDIA's metrics have no fixed ids");
    if (child_named(counters, "instrumented_sampling_config") &&
        !child_number(counters, "instrumented_sampling", false) &&
        map_add(map, ids, SETTING_COUNTERS, "basic") < 0)
        return -1;
    if (is_instrumented(counters))
        return map_note(
            map, ids,
            "counter_ids: NVIDIA's metrics have no fixed ids, so the set 'basic' is "
            "measured; choose others with counter_names, which `gpuprof counters` lists");
    if (!child_number(counters, "counter_period_ns", 0) &&
        map_add(map, ids, SETTING_SAMPLE_COUNTERS, "1") < 0)
        return -1;
    return map_note(map, ids,
                    "counter_ids: NVIDIA's metrics have no fixed ids, so those of "
                    "--sample-counters are sampled");
}

static int map_counter_names(struct config_map *map, const struct config_node *counters)
{
    static const struct plain_field names_field = {"counter_names", SETTING_COUNTERS, NULL};
    const struct config_node *names = child_named(counters, "counter_names");
    if (!names && child_number(counters, "instrumented_sampling", false))
        return map_add(map, counters->children, SETTING_COUNTERS, "basic");
    /* Whoever asked for sampling over time must not get the far slower replay in its place. */
    if (names && !is_instrumented(counters) &&
        (child_number(counters, "counter_period_ns", 0) ||
         child_named(counters, "instrumented_sampling")))
        return map_note(map, names,
                        "counter_names is ignored, as sampling over time has a fixed set; to "
                        "measure them per kernel, set instrumented_sampling: true");
    return map_plain_fields(map, counters, &names_field, 1);
}

static int map_counters(struct config_map *map, const struct config_node *counters)
{
    if (map_check_whole(map, counters, &config__gpu_counter_config__descriptor) < 0)
        return -1;
    const struct config_node *sampling = child_named(counters, "instrumented_sampling_config");
    if (sampling && map->instrumented)
        return map_fail(map, sampling, "only one data source may choose activities; keep one");
    map->instrumented |= sampling != NULL;
    if (sampling && map_sampling(map, sampling) < 0)
        return -1;
    if (child_number(counters, "fix_gpu_clock", false) &&
        map_note(map, child_named(counters, "fix_gpu_clock"),
                 "fix_gpu_clock is ignored; lock the clocks with nvidia-smi --lock-gpu-clocks") < 0)
        return -1;
    if (child_number(counters, "counter_period_ns", 0) &&
        map_add_number(map, child_named(counters, "counter_period_ns"), SETTING_SAMPLE_COUNTERS,
                       "ns") < 0)
        return -1;
    return map_counter_ids(map, counters) < 0 ? -1 : map_counter_names(map, counters);
}

static int map_own_setting(struct config_map *map, const struct config_node *node, char *item)
{
    char *flag = item + strspn(item, " \t\r\n-");
    char *equals = strchr(flag, '=');
    if (!*flag)
        return 0;
    if (!equals)
        return map_fail(map, node, "legacy_config takes \"FLAG=VALUE;FLAG=VALUE\"");
    *equals = '\0';
    int id = settings_find(flag, map->error);
    if (id < 0)
        return map_place(map, node, map->error);
    if (id == SETTING_CONFIG)
        return map_fail(map, node, "a config cannot name another config");
    struct config_node named = {.name = flag, .line = node->line};
    return map_add(map, &named, (enum setting_id)id, equals + 1);
}

static int map_own_settings(struct config_map *map, const struct config_node *node)
{
    struct text_list items = {0};
    int result = settings_list_split(&items, node->text, map->error);
    for (size_t i = 0; i < items.count && result == 0; i++)
        result = map_own_setting(map, node, items.items[i]);
    settings_list_free(&items);
    return result;
}

/* What follows "gpu.counters." in a data source's name; "" for the name alone; else NULL. */
static const char *counter_source_suffix(const char *name)
{
    if (text_starts_with(name, CONFIG_COUNTER_SOURCE "."))
        return name + strlen(CONFIG_COUNTER_SOURCE ".");
    return strcmp(name, CONFIG_COUNTER_SOURCE) == 0 ? "" : NULL;
}

static bool is_other_vendor(const char *suffix)
{
    for (size_t i = 0; i < COUNT_OF(other_vendors); i++)
        if (text_starts_with(suffix, other_vendors[i]))
            return true;
    return false;
}

static int map_source(struct config_map *map, const struct config_node *source)
{
    if (map_check(map, source, &config__data_source__descriptor) < 0)
        return -1;
    const struct config_node *config = child_named(source, "config");
    const struct config_node *name_node = child_named(config, "name");
    const struct config_node *counters = child_named(config, "gpu_counter_config");
    const char *name = name_node && name_node->text ? name_node->text : "";
    const char *suffix = counter_source_suffix(name);
    bool own = strcmp(name, CONFIG_OWN_SOURCE) == 0;
    if (suffix ? is_other_vendor(suffix) : !own && !counters)
        return 0;
    if (map_check(map, config, &config__data_source_config__descriptor) < 0)
        return -1;
    if (!suffix && !own)
        return map_fail(map, name_node ? name_node : config,
                        "gpu_counter_config needs the data source's name to be "
                        "\"" CONFIG_COUNTER_SOURCE "\"");
    const struct config_node *settings = own ? child_named(config, "legacy_config") : NULL;
    if (settings && map_own_settings(map, settings) < 0)
        return -1;
    return counters ? map_counters(map, counters) : 0;
}

static int map_unmet(struct config_map *map, const struct config_node *root)
{
    for (size_t i = 0; i < COUNT_OF(unmet_fields); i++) {
        const struct config_node *node = child_named(root, unmet_fields[i].name);
        node = node ? node : child_named(root, unmet_fields[i].number);
        if (node && (node->kind != CONFIG_WORD || config_check_number(node)) &&
            map_note(map, node, unmet_fields[i].note) < 0)
            return -1;
    }
    return 0;
}

static int map_trace(struct config_map *map, const struct config_node *root)
{
    if (map_check(map, root, &config__trace_config__descriptor) < 0 ||
        map_plain_fields(map, root, trace_fields, COUNT_OF(trace_fields)) < 0)
        return -1;
    for (const struct config_node *node = root->children; node; node = node->next)
        if (is_named(node, "data_sources") && map_source(map, node) < 0)
            return -1;
    /* Perfetto takes an empty path for none. */
    const struct config_node *output = child_named(root, "output_path");
    if (output && *output->text && map_add(map, output, SETTING_OUTPUT, output->text) < 0)
        return -1;
    return map_unmet(map, root);
}

int config_map_root(struct config_map *map, const struct config_node *root)
{
    if (!root->children)
        return error_set(map->error, "%s is empty; write a config in it, or drop the setting",
                         map->path);
    size_t before = map->values->count + map->notes->count;
    if ((config_check_is_counter_config(root) ? map_counters(map, root) : map_trace(map, root)) < 0)
        return -1;
    if (map->values->count + map->notes->count > before)
        return 0;
    map->has_lines = false;
    return map_note(map, root, "the config sets nothing that gpuprof reads, so defaults apply");
}
