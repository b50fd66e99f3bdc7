#include <fnmatch.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/macros.h"
#include "filters/selector.h"
#include "tests/support/suite.h"

/* The model has each form written out, libc's globs, and no state but the count of survivors. */
static const char *const names[][3] = {
    {"_Z4gemmPf", "gemm(float*)", "gemm"},
    {"_ZN2ns4fillIfEEvPT_i", "void ns::fill<float>(float*, int)", "fill"},
    {"sgemm_128", "sgemm_128", "sgemm_128"},
    {"memcpy", "memcpy", "memcpy"},
    {"memset", "memset", "memset"},
};
enum {
    KERNEL_NAMES = 3,
    MOST = 3
};
static char *name_globs[] = {"*gemm*", "gemm", "_Z*", "void *", "fil?", "mem[^s]*", "*(float[*]*"};
static char *range_names[] = {"step 1", "step 2", "warmup", "eval"};
static char *range_globs[] = {"step*", "step [2-9]", "warmup", "*a*", "none"};

struct activity {
    size_t name;
    unsigned own, others; /* a bit for each of range_names */
    bool backward;
};

static unsigned seed;

static unsigned below(size_t limit)
{
    return (unsigned)rand_r(&seed) % limit;
}

static bool model_name(const struct name_filter *filters, size_t count, size_t name)
{
    for (size_t i = 0; i < count; i++)
        for (enum name_base base = 0; base < NAME_ANY; base++)
            if ((filters[i].base == base || filters[i].base == NAME_ANY) &&
                fnmatch(filters[i].glob, names[name][base], FNM_NOESCAPE) == 0)
                return true;
    return false;
}

static bool model_range(const struct text_list *globs, unsigned open)
{
    for (size_t i = 0; i < globs->count; i++)
        for (size_t j = 0; j < COUNT_OF(range_names); j++)
            if (open >> j & 1 && fnmatch(globs->items[i], range_names[j], FNM_NOESCAPE) == 0)
                return true;
    return false;
}

static bool model_count(const struct selection *selection, uint64_t earlier)
{
    for (size_t i = 0; i < selection->range_count; i++) {
        if (earlier < selection->ranges[i].skip)
            return false;
        earlier -= selection->ranges[i].skip;
        if (earlier < selection->ranges[i].count)
            return true;
        earlier -= selection->ranges[i].count;
    }
    return !selection->range_count;
}

/* Returns the total that the activity adds to. */
static uint64_t *model(const struct selection *s, struct activity activity, uint64_t survivors[2],
                       struct event_selection *totals)
{
    if ((s->name_count && !model_name(s->names, s->name_count, activity.name)) ||
        model_name(s->excluded_names, s->excluded_name_count, activity.name))
        return &totals->rejected_by_name;
    unsigned open = activity.own;
    if (s->scope == SCOPE_PROCESS || (s->scope == SCOPE_AUTO && activity.backward))
        open |= activity.others;
    if ((s->nvtx_includes.count && !model_range(&s->nvtx_includes, open)) ||
        model_range(&s->nvtx_excludes, open))
        return &totals->rejected_by_nvtx;
    return model_count(s, survivors[activity.name >= KERNEL_NAMES]++) ? &totals->selected
                                                                      : &totals->rejected_by_range;
}

static unsigned match_ranges(const struct selector *selector, unsigned open)
{
    unsigned bits = 0;
    for (size_t i = 0; i < COUNT_OF(range_names); i++)
        bits |= open >> i & 1 ? selector_match_range(selector, range_names[i]) : 0;
    return bits;
}

static bool decide(struct selector *selector, struct activity activity)
{
    struct enclosing_ranges ranges = {match_ranges(selector, activity.own),
                                      match_ranges(selector, activity.own | activity.others),
                                      activity.backward};
    return selector_decide(selector,
                           activity.name < KERNEL_NAMES ? ACTIVITY_LAUNCH : ACTIVITY_TRANSFER,
                           selector_name_passes(selector, names[activity.name][0]), ranges);
}

static void compare_with_model(const struct selection *selection, struct event_selection *overall)
{
    struct selector *selector = selector_new(selection);
    struct event_selection expected = {0}, totals;
    uint64_t survivors[2] = {0};
    for (int i = 0; i < 60; i++) {
        struct activity activity = {below(COUNT_OF(names)), below(16), below(16), !below(3)};
        activity.own &= below(16);
        uint64_t *total = model(selection, activity, survivors, &expected);
        ++*total;
        if (decide(selector, activity) != (total == &expected.selected))
            ck_abort_msg("activity %d differs; the seed is now %u", i, seed);
    }
    selector_totals(selector, &totals, NULL);
    ck_assert_mem_eq(&totals, &expected, sizeof totals);
    overall->selected += totals.selected;
    overall->rejected_by_range += totals.rejected_by_range;
    selector_free(selector);
}

START_TEST(the_selector_agrees_with_a_naive_model)
{
    struct event_selection overall = {0};
    seed = 20240229;
    for (int round = 0; round < 1500; round++) {
        struct name_filter filters[2 * MOST];
        char *globs[2 * MOST];
        struct activity_range ranges[2 * MOST];
        for (size_t i = 0; i < COUNT_OF(filters); i++) {
            filters[i].glob = name_globs[below(COUNT_OF(name_globs))];
            filters[i].base = below(NAME_ANY + 1);
            globs[i] = range_globs[below(COUNT_OF(range_globs))];
            ranges[i].skip = below(20) ? below(4) : UINT32_MAX;
            ranges[i].count = below(6) ? below(4) : ACTIVITY_COUNT_ALL;
        }
        struct selection selection = {
            .names = filters,
            .name_count = below(MOST + 1),
            .excluded_names = filters + MOST,
            .excluded_name_count = below(2),
            .nvtx_includes = {globs, below(MOST)},
            .nvtx_excludes = {globs + MOST, below(2)},
            .scope = below(3),
            .ranges = ranges,
            .range_count = below(COUNT_OF(ranges)),
        };
        compare_with_model(&selection, &overall);
    }
    ck_assert(overall.selected > 5000 && overall.rejected_by_range > 5000);
}
END_TEST

static void *decide_many(void *selector)
{
    size_t selected = 0;
    for (int i = 0; i < 50000; i++)
        selected += selector_decide(selector, ACTIVITY_LAUNCH, true, (struct enclosing_ranges){0});
    return (void *)selected;
}

START_TEST(threads_share_one_count)
{
    struct selection selection = {.ranges = &(struct activity_range){40000, 30000},
                                  .range_count = 1};
    struct selector *selector = selector_new(&selection);
    pthread_t thread;
    void *theirs;
    ck_assert_int_eq(pthread_create(&thread, NULL, decide_many, selector), 0);
    size_t ours = (size_t)decide_many(selector);
    ck_assert_int_eq(pthread_join(thread, &theirs), 0);
    ck_assert_uint_eq(ours + (size_t)theirs, 30000);
    selector_free(selector);
}
END_TEST

static void expect_hint(struct selection selection, const char *part)
{
    struct selector *selector = selector_new(&selection);
    struct event_selection totals;
    struct buffer hint = {0};
    for (size_t name = 0; name < COUNT_OF(names); name++)
        decide(selector, (struct activity){.name = name, .own = 1, .others = 4});
    selector_totals(selector, &totals, &hint);
    ck_assert_msg(strstr(buffer_text(&hint), part), "the hint is '%s'", buffer_text(&hint));
    buffer_free(&hint);
    selector_free(selector);
}

#define BY_NAME(glob, base)                                         \
    (struct selection)                                              \
    {                                                               \
        .names = &(struct name_filter){glob, base}, .name_count = 1 \
    }
#define BY_RANGE(list, glob)           \
    (struct selection)                 \
    {                                  \
        .list = {(char *[]){glob}, 1 } \
    }

START_TEST(an_empty_selection_says_what_to_change)
{
    expect_hint(BY_NAME("*fil1*", NAME_ANY), "the nearest are 'ns::fill<float>',");
    expect_hint(BY_NAME("gemm_1", NAME_ANY), "put * around a part");
    expect_hint(BY_NAME("gemm", NAME_MANGLED), "--name-base any");
    expect_hint(BY_RANGE(nvtx_includes, "warmup"), "--nvtx-scope process");
    expect_hint(BY_RANGE(nvtx_includes, "stpe 1"), "the nearest are 'step 1',");
    expect_hint(BY_RANGE(nvtx_excludes, "step*"), "--nvtx-exclude");
    expect_hint((struct selection){.ranges = &(struct activity_range){9, 1}, .range_count = 1},
                "only 3 launches and 2 copies");
}
END_TEST

SUITE(the_selector_agrees_with_a_naive_model, threads_share_one_count,
      an_empty_selection_says_what_to_change)
