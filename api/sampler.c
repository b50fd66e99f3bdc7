/* Evaluates a sampling config with the profiler's own selector. */
#include <stdlib.h>
#include <string.h>

#include "api/common.h"
#include "base/hash.h"
#include "filters/selector.h"
#include "gpuprof/sampling.h"

enum {
    VERDICT_LIMIT = 4096
};

/* Demangling is slow, and a program launches the same few kernels. */
struct name_verdict {
    UT_hash_handle hh;
    bool passes;
    char name[];
};

struct gpuprof_sampler {
    struct gpuprof_sampling_config *config; /* owns the selection's strings */
    struct selection selection;
    struct selector *selector;
    struct name_verdict *verdicts;
};

static int sampler_read_names(struct gpuprof_sampler *sampler)
{
    struct selection *selection = &sampler->selection;
    selection->name_count = gpuprof_sampling_config_name_filter_count(sampler->config);
    selection->names = api_allocated(calloc(selection->name_count + 1, sizeof *selection->names));
    if (!selection->names)
        return -1;
    for (size_t i = 0; i < selection->name_count; i++) {
        enum gpuprof_name_base base;
        const char *glob = gpuprof_sampling_config_name_filter(sampler->config, i, &base);
        if (!*glob)
            return error_set(api_error(), "name filter %zu has no name_glob", i);
        if ((unsigned)base > GPUPROF_FUNCTION_NAME)
            return error_set(api_error(), "name filter %zu has the unknown name_base %d", i,
                             (int)base);
        selection->names[i] = (struct name_filter){(char *)glob, (enum name_base)base};
    }
    return 0;
}

static int sampler_read_lists(struct gpuprof_sampler *sampler)
{
    const struct gpuprof_sampling_config *config = sampler->config;
    struct selection *selection = &sampler->selection;
    struct text_list *includes = &selection->nvtx_includes, *excludes = &selection->nvtx_excludes;
    includes->count = gpuprof_sampling_config_tx_include_glob_count(config);
    excludes->count = gpuprof_sampling_config_tx_exclude_glob_count(config);
    selection->range_count = gpuprof_sampling_config_range_count(config);
    includes->items = calloc(includes->count + 1, sizeof *includes->items);
    excludes->items = calloc(excludes->count + 1, sizeof *excludes->items);
    selection->ranges = calloc(selection->range_count + 1, sizeof *selection->ranges);
    if (!includes->items || !excludes->items || !selection->ranges)
        return error_no_memory(api_error());
    for (size_t i = 0; i < includes->count; i++)
        includes->items[i] = (char *)gpuprof_sampling_config_tx_include_glob(config, i);
    for (size_t i = 0; i < excludes->count; i++)
        excludes->items[i] = (char *)gpuprof_sampling_config_tx_exclude_glob(config, i);
    for (size_t i = 0; i < selection->range_count; i++)
        gpuprof_sampling_config_range(config, i, &selection->ranges[i].skip,
                                      &selection->ranges[i].count);
    return 0;
}

struct gpuprof_sampler *gpuprof_sampler_new(const struct gpuprof_sampling_config *config)
{
    struct gpuprof_sampler *sampler = api_allocated(calloc(1, sizeof *sampler));
    if (!sampler)
        return NULL;
    sampler->config = gpuprof_sampling_config_clone(config);
    if (sampler->config && sampler_read_names(sampler) == 0 && sampler_read_lists(sampler) == 0)
        sampler->selector = api_allocated(selector_new(&sampler->selection));
    if (sampler->selector)
        return sampler;
    gpuprof_sampler_free(sampler);
    return NULL;
}

void gpuprof_sampler_free(struct gpuprof_sampler *sampler)
{
    if (!sampler)
        return;
    HASH_RELEASE(sampler->verdicts, free);
    selector_free(sampler->selector);
    free(sampler->selection.names);
    free(sampler->selection.nvtx_includes.items);
    free(sampler->selection.nvtx_excludes.items);
    free(sampler->selection.ranges);
    gpuprof_sampling_config_free(sampler->config);
    free(sampler);
}

static bool sampler_name_passes(struct gpuprof_sampler *sampler, const char *name)
{
    size_t size = strlen(name);
    struct name_verdict *verdict;
    HASH_FIND(hh, sampler->verdicts, name, size, verdict);
    if (verdict)
        return verdict->passes;
    if (HASH_COUNT(sampler->verdicts) >= VERDICT_LIMIT)
        HASH_RELEASE(sampler->verdicts, free);
    bool passes = selector_name_passes(sampler->selector, name);
    verdict = malloc(sizeof *verdict + size + 1);
    if (!verdict)
        return passes;
    verdict->passes = passes;
    memcpy(verdict->name, name, size + 1);
    HASH_ADD_KEYPTR(hh, sampler->verdicts, verdict->name, size, verdict);
    if (!verdict->hh.tbl)
        free(verdict);
    return passes;
}

int gpuprof_sampler_evaluate(struct gpuprof_sampler *sampler, const char *name,
                             const char *const *ranges, size_t range_count)
{
    if (!name)
        return error_set(api_error(), "the activity's name is NULL");
    struct enclosing_ranges enclosing = {0};
    for (size_t i = 0; i < range_count; i++) {
        if (!ranges || !ranges[i])
            return error_set(api_error(), "the name of range %zu is NULL", i);
        enclosing.own |= selector_match_range(sampler->selector, ranges[i]);
    }
    return selector_decide(sampler->selector, selector_class_of(name),
                           sampler_name_passes(sampler, name), enclosing);
}
