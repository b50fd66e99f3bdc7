#include "filters/collectives.h"

#include "base/macros.h"
#include "filters/glob.h"
#include "filters/kernel_name.h"

/* Matched against the lower-cased function name, alone and with its namespaces and templates. */
static const char *const collective_globs[] = {
    "nccl*",
    "msccl*",
    "*nvshmem*",
    "all_reduce*",
    "*[^m]all_reduce*", /* but not small_reduce */
    "allreduce*",
    "*[^m]allreduce*",
    "all_gather*",
    "*[^m]all_gather*",
    "allgather*",
    "*[^m]allgather*",
    "*reduce_scatter*",
    "*reducescatter*",
    "*all_to_all*",
    "*alltoall*",
    "*all2all*",
    "*cross_device_reduce*",     /* vLLM, SGLang */
    "deep_ep::intranode::*",     /* DeepEP's dispatch and combine */
    "deep_ep::internode*",       /* the same between hosts */
    "*userbuffers_*",            /* Transformer Engine */
    "c10d::symmetric_memory::*", /* PyTorch's barriers and signals */
    "*multimem_*",               /* NVLink multicast */
};

static void to_lower_case(char *text)
{
    for (; *text; text++)
        if (*text >= 'A' && *text <= 'Z')
            *text = (char)(*text - 'A' + 'a');
}

bool collectives_match(const char *name, const struct text_list *extra)
{
    struct kernel_name forms;
    if (kernel_name_parse(&forms, name) < 0)
        return true;
    bool found = false;
    for (size_t i = 0; extra && i < extra->count && !found; i++)
        found = kernel_name_matches(&forms, extra->items[i], NAME_ANY);
    to_lower_case(forms.function);
    to_lower_case(forms.qualified);
    for (size_t i = 0; i < COUNT_OF(collective_globs) && !found; i++)
        found = glob_matches(collective_globs[i], forms.function) ||
                glob_matches(collective_globs[i], forms.qualified);
    kernel_name_free(&forms);
    return found;
}
