/* Gathers the settings from flags, variables and the config file, and hands them to children. */
#include "formats/settings.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/macros.h"
#include "formats/config/config_file.h"
#include "formats/settings_values.h"

struct spelling {
    char text[48];
};

static struct spelling settings_flag_name(enum setting_id id)
{
    struct spelling name;
    snprintf(name.text, sizeof name.text, "--%s", settings_row(id)->flag);
    return name;
}

static struct spelling settings_variable_name(enum setting_id id)
{
    struct spelling name;
    snprintf(name.text, sizeof name.text, "GPUPROF_%s", settings_row(id)->flag);
    /* Not toupper, which spoils the i in a Turkish locale. */
    for (char *c = name.text; *c; c++)
        *c = (char)(*c == '-' ? '_' : *c >= 'a' && *c <= 'z' ? *c - 'a' + 'A' : *c);
    return name;
}

/* An empty variable counts as unset. */
static const char *settings_variable(enum setting_id id)
{
    const char *text = getenv(settings_variable_name(id).text);
    return text && *text ? text : NULL;
}

static int settings_gather_flags(struct setting_values *values, const struct setting_flag *flags,
                                 size_t flag_count, struct error *error)
{
    for (size_t i = 0; i < flag_count; i++) {
        int id = settings_find(flags[i].flag, error);
        if (id < 0)
            return -1;
        const char *value_name = settings_row((size_t)id)->value_name;
        const char *left_out = !value_name || *value_name == '[' ? "1" : "";
        if (!settings_values_add(values, id, FROM_FLAG, flags[i].value ? flags[i].value : left_out,
                                 settings_flag_name(id).text, error))
            return -1;
    }
    return 0;
}

static int settings_gather_variable(struct setting_values *values, enum setting_id id,
                                    struct error *error)
{
    const char *text = settings_variable(id);
    if (!text)
        return 0;
    struct text_list items = {0};
    int result = settings_is_list(id) ? settings_list_split(&items, text, error)
                                      : settings_list_add(&items, text, strlen(text), error);
    for (size_t i = 0; i < items.count && result == 0; i++)
        if (!settings_values_add(values, id, FROM_VARIABLE, items.items[i],
                                 settings_variable_name(id).text, error))
            result = -1;
    settings_list_free(&items);
    return result;
}

/* The last value from the source that ranks highest, or NULL. */
static const struct setting_value *settings_winner(const struct setting_values *values,
                                                   enum setting_id id)
{
    const struct setting_value *winner = NULL;
    for (size_t i = 0; i < values->count; i++)
        if (values->items[i].id == id && (!winner || values->items[i].source >= winner->source))
            winner = &values->items[i];
    return winner;
}

/* --skip-count and the pair of --skip and --count say the same thing, so only one may win. */
static int settings_rank_ranges(const struct setting_values *values, enum setting_source *sources,
                                struct error *error)
{
    enum setting_id part =
        sources[SETTING_SKIP] >= sources[SETTING_COUNT] ? SETTING_SKIP : SETTING_COUNT;
    if (sources[part] > sources[SETTING_SKIP_COUNT])
        sources[SETTING_SKIP_COUNT] = FROM_NOWHERE;
    else if (sources[part] < sources[SETTING_SKIP_COUNT])
        sources[SETTING_SKIP] = sources[SETTING_COUNT] = FROM_NOWHERE;
    else if (sources[part] != FROM_NOWHERE)
        return error_set(error, "%s and %s cannot be combined; keep one of them",
                         settings_winner(values, part)->origin,
                         settings_winner(values, SETTING_SKIP_COUNT)->origin);
    return 0;
}

static int settings_apply_winners(struct settings *settings, const struct setting_values *values,
                                  struct error *error)
{
    enum setting_source sources[SETTING_ID_COUNT] = {FROM_NOWHERE};
    for (size_t i = 0; i < values->count; i++)
        sources[values->items[i].id] = MAX(sources[values->items[i].id], values->items[i].source);
    if (settings_rank_ranges(values, sources, error) < 0)
        return -1;
    for (enum setting_id id = 0; id < SETTING_ID_COUNT; id++)
        for (size_t i = 0; i < values->count; i++) {
            const struct setting_value *value = &values->items[i];
            if (value->id == id && value->source == sources[id] &&
                settings_apply(settings, value, error) < 0)
                return -1;
        }
    if (sources[SETTING_RECORD] == FROM_NOWHERE)
        settings->record_only_selected = !settings->counters.count;
    settings->record_only_selected &= selection_is_set(&settings->selection);
    return 0;
}

static int settings_gather(struct settings *settings, struct setting_values *values,
                           bool environment, struct error *error)
{
    for (enum setting_id id = 0; environment && id < SETTING_ID_COUNT; id++)
        if (settings_gather_variable(values, id, error) < 0)
            return -1;
    const struct setting_value *config = settings_winner(values, SETTING_CONFIG);
    if (!config || !*config->text)
        return 0;
    const char *origin = config->origin;
    if (config_file_read(config->text, values, &settings->notes, error) < 0)
        return error_prefix(error, "%s", origin);
    return 0;
}

int settings_load(struct settings *settings, const struct setting_flag *flags, size_t flag_count,
                  bool environment, struct error *error)
{
    *settings = (struct settings){.output = strdup(SETTINGS_DEFAULT_OUTPUT),
                                  .spool_size_bytes = SETTINGS_DEFAULT_SPOOL_BYTES};
    if (!settings->output)
        return error_no_memory(error);
    struct setting_values values = {0};
    int result = settings_gather_flags(&values, flags, flag_count, error);
    if (result == 0)
        result = settings_gather(settings, &values, environment, error);
    if (result == 0)
        result = settings_apply_winners(settings, &values, error);
    settings_values_free(&values);
    return result;
}

static void settings_free_filters(struct name_filter *filters, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(filters[i].glob);
    free(filters);
}

void settings_free(struct settings *settings)
{
    struct selection *selection = &settings->selection;
    settings_free_filters(selection->names, selection->name_count);
    settings_free_filters(selection->excluded_names, selection->excluded_name_count);
    settings_list_free(&selection->nvtx_includes);
    settings_list_free(&selection->nvtx_excludes);
    free(selection->ranges);
    for (size_t i = 0; i < settings->counter_group_count; i++) {
        free(settings->counter_groups[i].name);
        free(settings->counter_groups[i].description);
        settings_list_free(&settings->counter_groups[i].metrics);
    }
    free(settings->counter_groups);
    settings_list_free(&settings->counters);
    settings_list_free(&settings->collectives);
    settings_list_free(&settings->notes);
    free(settings->output);
    free(settings->capture_glob);
    free(settings->cupti_path);
    *settings = (struct settings){0};
}

bool selection_is_set(const struct selection *selection)
{
    return selection->name_count || selection->excluded_name_count ||
           selection->nvtx_includes.count || selection->nvtx_excludes.count ||
           selection->range_count;
}

static int settings_set_variable(enum setting_id id, const char *text, struct error *error)
{
    struct spelling name = settings_variable_name(id);
    if (text ? setenv(name.text, text, 1) : unsetenv(name.text))
        return error_errno(error, "cannot set %s", name.text);
    return 0;
}

static int settings_export_one(const struct setting_values *values, enum setting_id id,
                               struct error *error)
{
    const struct setting_value *winner = settings_winner(values, id);
    if (!winner)
        return 0;
    if (!settings_is_list(id))
        return settings_set_variable(id, winner->text, error);
    struct buffer joined = {0};
    for (size_t i = 0; i < values->count; i++)
        if (values->items[i].id == id)
            settings_list_join(&joined, values->items[i].text);
    int result = joined.failed ? error_no_memory(error)
                               : settings_set_variable(id, buffer_text(&joined), error);
    buffer_free(&joined);
    return result;
}

/* Among variables nothing says which came from a flag, so those that a flag beat must go. */
static int settings_unset_beaten_ranges(const struct setting_values *values, struct error *error)
{
    if (settings_winner(values, SETTING_SKIP) || settings_winner(values, SETTING_COUNT))
        return settings_set_variable(SETTING_SKIP_COUNT, NULL, error);
    if (!settings_winner(values, SETTING_SKIP_COUNT))
        return 0;
    if (settings_set_variable(SETTING_SKIP, NULL, error) < 0)
        return -1;
    return settings_set_variable(SETTING_COUNT, NULL, error);
}

static int settings_anchor_paths(struct error *error)
{
    char path[PATH_MAX];
    struct stat status;
    /* A bare name that is no file here is for the loader to search. */
    const char *cupti = settings_variable(SETTING_CUPTI);
    if (cupti && (strchr(cupti, '/') || access(cupti, F_OK) == 0) &&
        file_absolute_path(cupti, path, sizeof path) == 0 &&
        settings_set_variable(SETTING_CUPTI, path, error) < 0)
        return -1;
    const char *config = settings_variable(SETTING_CONFIG);
    if (!config)
        return 0;
    if (!realpath(config, path) || stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return error_set(error, "%s: each process reads the config, so save it in a regular file",
                         config);
    return settings_set_variable(SETTING_CONFIG, path, error);
}

int settings_export(const struct setting_flag *flags, size_t flag_count, struct error *error)
{
    struct setting_values values = {0};
    int result = settings_gather_flags(&values, flags, flag_count, error);
    if (result == 0)
        result = settings_unset_beaten_ranges(&values, error);
    for (enum setting_id id = 0; id < SETTING_ID_COUNT && result == 0; id++)
        result = settings_export_one(&values, id, error);
    settings_values_free(&values);
    return result < 0 ? -1 : settings_anchor_paths(error);
}

/* Expands %q{NAME}, given what follows the q. Returns what follows the brace, or NULL. */
static const char *settings_expand_variable(const char *at, struct buffer *path,
                                            struct error *error)
{
    const char *close = *at == '{' ? strchr(at, '}') : NULL;
    char name[256];
    if (!close || close == at + 1 || close - at > (ptrdiff_t)sizeof name) {
        error_set(error, "%%q needs a variable's name in braces, as in %%q{RANK}");
        return NULL;
    }
    snprintf(name, sizeof name, "%.*s", (int)(close - at - 1), at + 1);
    const char *value = getenv(name);
    if (!value) {
        error_set(error, "the variable %s is not set; set it, or use %%p for the pid", name);
        return NULL;
    }
    buffer_add_text(path, value);
    return close + 1;
}

int settings_expand_output(const char *pattern, const char *program, int pid, struct buffer *path,
                           struct error *error)
{
    char host[HOST_NAME_MAX + 1] = "";
    size_t start_size = path->size;
    for (const char *at = pattern; *at;) {
        if (*at != '%') {
            buffer_add(path, at++, 1);
            continue;
        }
        char code = at[1];
        at += code ? 2 : 1;
        if (code == 'n') {
            buffer_add_text(path, basename(program));
        } else if (code == 'p') {
            buffer_printf(path, "%d", pid);
        } else if (code == 'h') {
            buffer_add_text(path, gethostname(host, sizeof host - 1) == 0 ? host : "unknown");
        } else if (code == '%') {
            buffer_add_text(path, "%");
        } else if (code != 'q') {
            return error_set(error, "output '%s': after %% write n, p, h, q{VAR} or %%", pattern);
        } else {
            at = settings_expand_variable(at, path, error);
            if (!at)
                return error_prefix(error, "output '%s'", pattern);
        }
    }
    if (path->failed)
        return error_no_memory(error);
    if (path->size == start_size)
        return error_set(error, "output '%s' expands to nothing", pattern);
    return 0;
}
