/* The settings as a Perfetto TraceConfig, which --config reads back as the same capture. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "formats/config/config.pb-c.h"
#include "formats/config/config_file.h"
#include "formats/config/config_message.h"
#include "formats/settings_values.h"

/* The messages that an InstrumentedSamplingConfig points to. Their strings are the settings'. */
struct sampling_parts {
    Config__InstrumentedSamplingConfig message;
    Config__ActivityNameFilter *filters;
    Config__ActivityRange *ranges;
};

static void sampling_add_filter(struct sampling_parts *parts, char *glob, enum name_base base)
{
    size_t i = parts->message.n_activity_name_filters++;
    Config__ActivityNameFilter *filter = &parts->filters[i];
    config__activity_name_filter__init(filter);
    filter->name_glob = glob;
    filter->has_name_base = true;
    filter->name_base = (Config__NameBase)base;
    parts->message.activity_name_filters[i] = filter;
}

static bool repeats_previous(const struct selection *selection, size_t i)
{
    const struct name_filter *names = selection->names;
    return i && names[i].base == names[i - 1].base && strcmp(names[i].glob, names[i - 1].glob) == 0;
}

static bool sampling_build(struct sampling_parts *parts, const struct selection *selection)
{
    Config__InstrumentedSamplingConfig *message = &parts->message;
    size_t filter_room = selection->name_count * NAME_ANY + 1;
    config__instrumented_sampling_config__init(message);
    parts->filters = calloc(filter_room, sizeof *parts->filters);
    parts->ranges = calloc(selection->range_count + 1, sizeof *parts->ranges);
    message->activity_name_filters = calloc(filter_room, sizeof(void *));
    message->activity_ranges = calloc(selection->range_count + 1, sizeof(void *));
    if (!parts->filters || !parts->ranges || !message->activity_name_filters ||
        !message->activity_ranges)
        return false;

    /* Perfetto has no name for any form, so that is a filter for each, and read back as three. */
    for (size_t i = 0; i < selection->name_count; i++)
        for (enum name_base base = NAME_MANGLED; base < NAME_ANY && !repeats_previous(selection, i);
             base++)
            if (selection->names[i].base == base || selection->names[i].base == NAME_ANY)
                sampling_add_filter(parts, selection->names[i].glob, base);
    for (size_t i = 0; i < selection->range_count; i++) {
        Config__ActivityRange *range = &parts->ranges[i];
        config__activity_range__init(range);
        range->has_skip = true;
        range->skip = selection->ranges[i].skip;
        range->has_count = selection->ranges[i].count != ACTIVITY_COUNT_ALL;
        range->count = selection->ranges[i].count;
        message->activity_ranges[message->n_activity_ranges++] = range;
    }
    message->activity_tx_include_globs = selection->nvtx_includes.items;
    message->n_activity_tx_include_globs = selection->nvtx_includes.count;
    message->activity_tx_exclude_globs = selection->nvtx_excludes.items;
    message->n_activity_tx_exclude_globs = selection->nvtx_excludes.count;
    return true;
}

static void sampling_free(struct sampling_parts *parts)
{
    free(parts->filters);
    free(parts->ranges);
    free(parts->message.activity_name_filters);
    free(parts->message.activity_ranges);
}

/* Appends "FLAG=VALUE;", with the value in two parts. */
static void extras_add(struct buffer *extras, enum setting_id id, const char *prefix,
                       const char *value)
{
    buffer_printf(extras, "%s=%s", settings_row(id)->flag, prefix);
    settings_list_join(extras, value);
}

static void extras_add_choice(struct buffer *extras, enum setting_id id, unsigned choice)
{
    extras_add(extras, id, "", settings_choice_name(id, choice));
}

static void extras_add_time(struct buffer *extras, enum setting_id id, int64_t time_ns)
{
    buffer_printf(extras, "%s=%" PRId64 "ns;", settings_row(id)->flag, time_ns);
}

static void extras_add_group(struct buffer *extras, const struct counter_group *group)
{
    struct buffer text = {0};
    buffer_add_text(&text, group->name);
    if (group->description)
        buffer_printf(&text, ":%s", group->description);
    for (size_t i = 0; i < group->metrics.count; i++)
        buffer_printf(&text, "%c%s", i ? ',' : '=', group->metrics.items[i]);
    extras_add(extras, SETTING_COUNTER_GROUP, "", buffer_text(&text));
    extras->failed |= text.failed;
    buffer_free(&text);
}

static void extras_add_selection(struct buffer *extras, const struct settings *settings)
{
    const struct selection *selection = &settings->selection;
    for (size_t i = 0; i < selection->excluded_name_count; i++)
        extras_add(extras, SETTING_KERNEL_EXCLUDE, "", selection->excluded_names[i].glob);
    if (selection->excluded_name_count && selection->excluded_names[0].base != NAME_ANY)
        extras_add_choice(extras, SETTING_NAME_BASE, selection->excluded_names[0].base);
    else if (selection->name_count && selection->names[0].base == NAME_ANY)
        extras_add_choice(extras, SETTING_NAME_BASE, NAME_ANY); /* which knows short forms too */
    if (selection->scope != SCOPE_AUTO)
        extras_add_choice(extras, SETTING_NVTX_SCOPE, selection->scope);
    if (selection_is_set(selection) && settings->record_only_selected != !settings->counters.count)
        extras_add_choice(extras, SETTING_RECORD, settings->record_only_selected);
}

static bool fits_duration_ms(int64_t duration_ns)
{
    return duration_ns % NS_PER_MS == 0 && duration_ns / NS_PER_MS <= UINT32_MAX;
}

/* What shapes the capture, differs from its default, and has no field in Perfetto's config. */
static void extras_build(struct buffer *extras, const struct settings *settings)
{
    extras_add_selection(extras, settings);
    for (size_t i = 0; i < settings->counter_group_count; i++)
        extras_add_group(extras, &settings->counter_groups[i]);
    for (size_t i = 0; i < settings->collectives.count; i++)
        extras_add(extras, SETTING_COLLECTIVE, "", settings->collectives.items[i]);
    if (settings->replay_collectives)
        extras_add(extras, SETTING_REPLAY_COLLECTIVES, "", "1");
    if (settings->delay_ns)
        extras_add_time(extras, SETTING_DELAY, settings->delay_ns);
    if (!fits_duration_ms(settings->duration_ns))
        extras_add_time(extras, SETTING_DURATION, settings->duration_ns);
    if (settings->capture == CAPTURE_NVTX)
        extras_add(extras, SETTING_CAPTURE, "nvtx:", settings->capture_glob);
    else if (settings->capture != CAPTURE_ALWAYS)
        extras_add_choice(extras, SETTING_CAPTURE, settings->capture);
    if (settings->spool_size_bytes != SETTINGS_DEFAULT_SPOOL_BYTES)
        buffer_printf(extras, "%s=%" PRIu64 ";", settings_row(SETTING_SPOOL_SIZE)->flag,
                      settings->spool_size_bytes);
    if (settings->collector != COLLECTOR_AUTO)
        extras_add_choice(extras, SETTING_COLLECTOR, settings->collector);
}

static void settings_pack(const struct settings *settings, Config__GpuCounterConfig *counters,
                          char *extras, struct buffer *bytes)
{
    Config__DataSourceConfig configs[] = {CONFIG__DATA_SOURCE_CONFIG__INIT,
                                          CONFIG__DATA_SOURCE_CONFIG__INIT};
    configs[0].name = (char *)CONFIG_COUNTER_SOURCE;
    configs[0].gpu_counter_config = counters;
    configs[1].name = (char *)CONFIG_OWN_SOURCE;
    configs[1].legacy_config = extras;
    Config__DataSource sources[COUNT_OF(configs)], *source_list[COUNT_OF(configs)];
    for (size_t i = 0; i < COUNT_OF(configs); i++) {
        config__data_source__init(&sources[i]);
        sources[i].config = &configs[i];
        source_list[i] = &sources[i];
    }
    Config__BufferConfig spool = CONFIG__BUFFER_CONFIG__INIT, *buffer_list[] = {&spool};
    spool.has_size_kb = true;
    spool.size_kb = (uint32_t)(settings->spool_size_bytes / 1024);

    Config__TraceConfig config = CONFIG__TRACE_CONFIG__INIT;
    config.buffers = buffer_list;
    config.n_buffers = COUNT_OF(buffer_list);
    config.data_sources = source_list;
    config.n_data_sources = COUNT_OF(source_list);
    config.has_duration_ms = settings->duration_ns && fits_duration_ms(settings->duration_ns);
    config.duration_ms = (uint32_t)(settings->duration_ns / NS_PER_MS);
    config.has_max_file_size_bytes = settings->max_size_bytes != 0;
    config.max_file_size_bytes = settings->max_size_bytes;
    config_message_pack(&config.base, bytes);
}

int settings_encode(const struct settings *settings, struct buffer *trace_config,
                    struct error *error)
{
    struct sampling_parts sampling;
    struct buffer extras = {0};
    extras_build(&extras, settings);
    bool built = sampling_build(&sampling, &settings->selection) && !extras.failed;

    Config__GpuCounterConfig counters = CONFIG__GPU_COUNTER_CONFIG__INIT;
    counters.has_counter_period_ns = settings->sample_period_ns != 0;
    counters.counter_period_ns = (uint64_t)settings->sample_period_ns;
    counters.counter_names = settings->counters.items;
    counters.n_counter_names = settings->counters.count;
    if (selection_is_set(&settings->selection))
        counters.instrumented_sampling_config = &sampling.message;
    else if (settings->counters.count)
        counters.has_instrumented_sampling = counters.instrumented_sampling = true;

    if (built)
        settings_pack(settings, &counters, extras.data, trace_config);
    sampling_free(&sampling);
    buffer_free(&extras);
    return built && !trace_config->failed ? 0 : error_no_memory(error);
}
