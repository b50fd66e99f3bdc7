/*
 * Perfetto's GpuCounterGroupSpec: a named group of counters. An absent field reads as 0 or "".
 * Strings are copied in; what is read out stays valid until its group changes.
 */
#ifndef GPUPROF_COUNTER_GROUP_H
#define GPUPROF_COUNTER_GROUP_H

#include "gpuprof/common.h"

struct gpuprof_counter_group;

GPUPROF_API struct gpuprof_counter_group *gpuprof_counter_group_new(void);
GPUPROF_API struct gpuprof_counter_group *
gpuprof_counter_group_clone(const struct gpuprof_counter_group *group);
GPUPROF_API void gpuprof_counter_group_free(struct gpuprof_counter_group *group);
GPUPROF_API void gpuprof_counter_group_clear(struct gpuprof_counter_group *group);

/* The ids 0 to 7 describe Perfetto's built-in groups. A NULL string makes its field absent. */
GPUPROF_API void gpuprof_counter_group_set_group_id(struct gpuprof_counter_group *group,
                                                    uint32_t group_id);
GPUPROF_API int gpuprof_counter_group_set_name(struct gpuprof_counter_group *group,
                                               const char *name);
GPUPROF_API int gpuprof_counter_group_set_description(struct gpuprof_counter_group *group,
                                                      const char *description);
GPUPROF_API int gpuprof_counter_group_add_counter_id(struct gpuprof_counter_group *group,
                                                     uint32_t counter_id);

GPUPROF_API bool gpuprof_counter_group_has_group_id(const struct gpuprof_counter_group *group);
GPUPROF_API bool gpuprof_counter_group_has_name(const struct gpuprof_counter_group *group);
GPUPROF_API bool gpuprof_counter_group_has_description(const struct gpuprof_counter_group *group);
GPUPROF_API uint32_t gpuprof_counter_group_group_id(const struct gpuprof_counter_group *group);
GPUPROF_API const char *gpuprof_counter_group_name(const struct gpuprof_counter_group *group);
GPUPROF_API const char *
gpuprof_counter_group_description(const struct gpuprof_counter_group *group);
/* May be NULL where `count` becomes 0. */
GPUPROF_API const uint32_t *
gpuprof_counter_group_counter_ids(const struct gpuprof_counter_group *group, size_t *count);

/* Evaluates the group: whether it lists this counter. */
GPUPROF_API bool gpuprof_counter_group_contains(const struct gpuprof_counter_group *group,
                                                uint32_t counter_id);

/* Whether both encode alike. As in protobuf, a field set to its default is not an absent one. */
GPUPROF_API bool gpuprof_counter_group_equal(const struct gpuprof_counter_group *a,
                                             const struct gpuprof_counter_group *b);
/* Takes the fields that `other` has, and appends its counters. A failure changes nothing. */
GPUPROF_API int gpuprof_counter_group_merge(struct gpuprof_counter_group *group,
                                            const struct gpuprof_counter_group *other);

/* Protobuf's text format. Release the string with gpuprof_free(). */
GPUPROF_API char *gpuprof_counter_group_to_string(const struct gpuprof_counter_group *group);
GPUPROF_API int gpuprof_counter_group_print(const struct gpuprof_counter_group *group,
                                            FILE *stream);

/*
 * Protobuf's binary format. The delimited form starts with its length as a varint, which
 * _encoded_length leaves out. Release the bytes with gpuprof_free().
 */
GPUPROF_API size_t gpuprof_counter_group_encoded_length(const struct gpuprof_counter_group *group);
GPUPROF_API uint8_t *gpuprof_counter_group_encode(const struct gpuprof_counter_group *group,
                                                  size_t *size);
GPUPROF_API uint8_t *
gpuprof_counter_group_encode_delimited(const struct gpuprof_counter_group *group, size_t *size);

/*
 * Each returns a new group, which keeps fields that this version does not know. `used`, unless
 * NULL, gets the bytes of the one message that was read; more may follow it.
 */
GPUPROF_API struct gpuprof_counter_group *gpuprof_counter_group_decode(const void *bytes,
                                                                       size_t size);
GPUPROF_API struct gpuprof_counter_group *
gpuprof_counter_group_decode_delimited(const void *bytes, size_t size, size_t *used);

#endif
