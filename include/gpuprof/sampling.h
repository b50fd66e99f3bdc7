/*
 * Perfetto's InstrumentedSamplingConfig: which activities (kernel launches, graph launches, copies
 * and memsets) are selected. An activity passes by name, then by the NVTX ranges around it, then by
 * skip and count. An empty list lets all through its stage.
 *
 * Globs match a whole name, case-sensitively, with `*`, `?`, `[set]` and `[^set]`. Strings are
 * copied in; those that are read out stay valid until their config changes.
 */
#ifndef GPUPROF_SAMPLING_H
#define GPUPROF_SAMPLING_H

#include "gpuprof/common.h"

/* The form of a kernel's name that a glob matches. */
enum gpuprof_name_base {
    GPUPROF_MANGLED_KERNEL_NAME = 0,   /* _ZN2ns4fillIfEEvPT_ */
    GPUPROF_DEMANGLED_KERNEL_NAME = 1, /* void ns::fill<float>(float*) */
    GPUPROF_FUNCTION_NAME = 2          /* fill */
};

/* A range's count for all the activities that are left. */
#define GPUPROF_COUNT_ALL UINT32_MAX

struct gpuprof_sampling_config;

GPUPROF_API struct gpuprof_sampling_config *gpuprof_sampling_config_new(void);
GPUPROF_API struct gpuprof_sampling_config *
gpuprof_sampling_config_clone(const struct gpuprof_sampling_config *config);
GPUPROF_API void gpuprof_sampling_config_free(struct gpuprof_sampling_config *config);
GPUPROF_API void gpuprof_sampling_config_clear(struct gpuprof_sampling_config *config);

/*
 * Each appends to one list: activity_name_filters, activity_tx_include_globs,
 * activity_tx_exclude_globs or activity_ranges. A base, skip or count at its default is left
 * absent. Each skip starts where the range before it ended.
 */
GPUPROF_API int gpuprof_sampling_config_add_name_filter(struct gpuprof_sampling_config *config,
                                                        const char *glob,
                                                        enum gpuprof_name_base base);
GPUPROF_API int gpuprof_sampling_config_add_tx_include_glob(struct gpuprof_sampling_config *config,
                                                            const char *glob);
GPUPROF_API int gpuprof_sampling_config_add_tx_exclude_glob(struct gpuprof_sampling_config *config,
                                                            const char *glob);
GPUPROF_API int gpuprof_sampling_config_add_range(struct gpuprof_sampling_config *config,
                                                  uint32_t skip, uint32_t count);

GPUPROF_API size_t
gpuprof_sampling_config_name_filter_count(const struct gpuprof_sampling_config *config);
GPUPROF_API size_t
gpuprof_sampling_config_tx_include_glob_count(const struct gpuprof_sampling_config *config);
GPUPROF_API size_t
gpuprof_sampling_config_tx_exclude_glob_count(const struct gpuprof_sampling_config *config);
GPUPROF_API size_t
gpuprof_sampling_config_range_count(const struct gpuprof_sampling_config *config);

/*
 * Each reads one item, and fails past the last. Absent fields read as their defaults: an empty
 * glob, the mangled name, a skip of 0 and GPUPROF_COUNT_ALL. `base`, `skip` and `count` may be
 * NULL.
 */
GPUPROF_API const char *
gpuprof_sampling_config_name_filter(const struct gpuprof_sampling_config *config, size_t index,
                                    enum gpuprof_name_base *base);
GPUPROF_API const char *
gpuprof_sampling_config_tx_include_glob(const struct gpuprof_sampling_config *config, size_t index);
GPUPROF_API const char *
gpuprof_sampling_config_tx_exclude_glob(const struct gpuprof_sampling_config *config, size_t index);
GPUPROF_API int gpuprof_sampling_config_range(const struct gpuprof_sampling_config *config,
                                              size_t index, uint32_t *skip, uint32_t *count);

/* Whether both encode alike. As in protobuf, a field set to its default is not an absent one. */
GPUPROF_API bool gpuprof_sampling_config_equal(const struct gpuprof_sampling_config *a,
                                               const struct gpuprof_sampling_config *b);
/* Appends the lists of `other`, which may be `config` itself. A failure changes nothing. */
GPUPROF_API int gpuprof_sampling_config_merge(struct gpuprof_sampling_config *config,
                                              const struct gpuprof_sampling_config *other);

/* Protobuf's text format. Release the string with gpuprof_free(). */
GPUPROF_API char *gpuprof_sampling_config_to_string(const struct gpuprof_sampling_config *config);
GPUPROF_API int gpuprof_sampling_config_print(const struct gpuprof_sampling_config *config,
                                              FILE *stream);

/*
 * Protobuf's binary format. The delimited form starts with its length as a varint, which
 * _encoded_length leaves out. Release the bytes with gpuprof_free().
 */
GPUPROF_API size_t
gpuprof_sampling_config_encoded_length(const struct gpuprof_sampling_config *config);
GPUPROF_API uint8_t *gpuprof_sampling_config_encode(const struct gpuprof_sampling_config *config,
                                                    size_t *size);
GPUPROF_API uint8_t *
gpuprof_sampling_config_encode_delimited(const struct gpuprof_sampling_config *config,
                                         size_t *size);

/*
 * Each returns a new config, which keeps fields that this version does not know. `used`, unless
 * NULL, gets the bytes of the one message that was read; more may follow it.
 */
GPUPROF_API struct gpuprof_sampling_config *gpuprof_sampling_config_decode(const void *bytes,
                                                                           size_t size);
GPUPROF_API struct gpuprof_sampling_config *
gpuprof_sampling_config_decode_delimited(const void *bytes, size_t size, size_t *used);

/* Evaluates a config on one process's activities, exactly as the profiler does. */
struct gpuprof_sampler;

/* Copies the config. Fails if a filter has no glob, or a base that is not known. */
GPUPROF_API struct gpuprof_sampler *
gpuprof_sampler_new(const struct gpuprof_sampling_config *config);
GPUPROF_API void gpuprof_sampler_free(struct gpuprof_sampler *sampler);

/*
 * Decides on the next activity and counts it: 1 if it is selected, 0 if not, or -1. `name` is a
 * kernel's mangled name, "memcpy" or "memset"; the last two are counted apart from launches.
 * `ranges` names all the NVTX ranges around it.
 */
GPUPROF_API int gpuprof_sampler_evaluate(struct gpuprof_sampler *sampler, const char *name,
                                         const char *const *ranges, size_t range_count);

#endif
