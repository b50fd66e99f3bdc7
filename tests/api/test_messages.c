/* The two protobuf types of the public API, held against protoc. */
#include <stdlib.h>

#include "base/file.h"
#include "gpuprof/gpuprof.h"
#include "tests/support/suite.h"

static struct buffer protoc(const char *action, const char *type, const void *input, size_t size)
{
    const char *in = suite_path("in"), *out = suite_path("out");
    FILE *file = fopen(in, "w");
    ck_assert(file && fwrite(input, 1, size, file) == size && fclose(file) == 0);
    struct buffer command = {0}, output = {0};
    buffer_printf(&command, "protoc -I'%s/formats/config' --%s=config.%s config.proto <'%s' >'%s'",
                  SOURCE_DIR, action, type, in, out);
    ck_assert_msg(system(command.data) == 0, "failed: %s", command.data);
    ck_assert_int_eq(file_read(out, 1 << 20, &output), 0);
    buffer_free(&command);
    return output;
}

/* Frees `bytes` and `printed`. */
static void expect_as_protoc(const char *type, const char *source, uint8_t *bytes, size_t size,
                             char *printed)
{
    struct buffer encoded = protoc("encode", type, source, strlen(source));
    struct buffer decoded = protoc("decode", type, bytes, size);
    ck_assert_uint_eq(size, encoded.size);
    ck_assert_mem_eq(bytes, encoded.data, size);
    ck_assert_str_eq(printed, buffer_text(&decoded));
    buffer_free(&encoded);
    buffer_free(&decoded);
    gpuprof_free(bytes);
    gpuprof_free(printed);
}

static struct gpuprof_sampling_config *sample_config(void)
{
    struct gpuprof_sampling_config *config = gpuprof_sampling_config_new();
    ck_assert(gpuprof_sampling_config_add_range(config, 1, 2) == 0 &&
              gpuprof_sampling_config_add_range(config, 300, GPUPROF_COUNT_ALL) == 0 &&
              gpuprof_sampling_config_add_tx_exclude_glob(config, "é\"\n") == 0 &&
              gpuprof_sampling_config_add_tx_include_glob(config, "step*") == 0);
    ck_assert(!gpuprof_sampling_config_add_name_filter(config, "fill", GPUPROF_FUNCTION_NAME));
    ck_assert(
        !gpuprof_sampling_config_add_name_filter(config, "mem*", GPUPROF_MANGLED_KERNEL_NAME));
    return config;
}

static struct gpuprof_counter_group *sample_group(void)
{
    struct gpuprof_counter_group *group = gpuprof_counter_group_new();
    gpuprof_counter_group_set_group_id(group, 0);
    ck_assert(gpuprof_counter_group_set_name(group, "L2") == 0 &&
              gpuprof_counter_group_set_description(group, "") == 0 &&
              gpuprof_counter_group_add_counter_id(group, 7) == 0 &&
              gpuprof_counter_group_add_counter_id(group, UINT32_MAX) == 0);
    return group;
}

START_TEST(a_sampling_config_encodes_and_prints_as_protoc_does)
{
    struct gpuprof_sampling_config *config = sample_config();
    size_t size;
    uint8_t *bytes = gpuprof_sampling_config_encode(config, &size);
    ck_assert_uint_eq(gpuprof_sampling_config_encoded_length(config), size);
    expect_as_protoc("InstrumentedSamplingConfig",
                     "activity_name_filters [{name_glob: 'fill' name_base: 2}, {name_glob: 'mem*'}]"
                     "activity_tx_include_globs: 'step*' activity_tx_exclude_globs: 'é\"\\n'"
                     "activity_ranges [{skip: 1 count: 2}, {skip: 300}]",
                     bytes, size, gpuprof_sampling_config_to_string(config));
    gpuprof_sampling_config_free(config);
}
END_TEST

START_TEST(a_counter_group_encodes_and_prints_as_protoc_does)
{
    struct gpuprof_counter_group *group = sample_group();
    size_t size, printed_size;
    char *printed;
    FILE *stream = open_memstream(&printed, &printed_size);
    ck_assert(gpuprof_counter_group_print(group, stream) == 0 && fclose(stream) == 0);
    uint8_t *bytes = gpuprof_counter_group_encode(group, &size);
    ck_assert_uint_eq(gpuprof_counter_group_encoded_length(group), size);
    expect_as_protoc("GpuCounterGroupSpec",
                     "group_id: 0 name: 'L2' description: '' counter_ids: [7, 4294967295]", bytes,
                     size, printed);
    gpuprof_counter_group_free(group);
}
END_TEST

START_TEST(a_config_is_cloned_merged_and_cleared)
{
    struct gpuprof_sampling_config *config = sample_config();
    struct gpuprof_sampling_config *copy = gpuprof_sampling_config_clone(config);
    enum gpuprof_name_base base;
    uint32_t skip, count;
    ck_assert(gpuprof_sampling_config_equal(config, copy));
    ck_assert_int_eq(gpuprof_sampling_config_merge(copy, copy), 0);
    ck_assert(!gpuprof_sampling_config_equal(config, copy));
    ck_assert(gpuprof_sampling_config_range(copy, 3, &skip, &count) == 0);
    ck_assert(skip == 300 && count == GPUPROF_COUNT_ALL);
    ck_assert_str_eq(gpuprof_sampling_config_name_filter(copy, 2, &base), "fill");
    ck_assert_int_eq(base, GPUPROF_FUNCTION_NAME);
    ck_assert_str_eq(gpuprof_sampling_config_tx_include_glob(copy, 1), "step*");
    ck_assert_ptr_null(gpuprof_sampling_config_tx_exclude_glob(copy, 2));
    gpuprof_sampling_config_clear(copy);
    ck_assert_uint_eq(gpuprof_sampling_config_encoded_length(copy), 0);
    ck_assert(gpuprof_sampling_config_merge(copy, config) == 0);
    ck_assert(gpuprof_sampling_config_equal(config, copy));
    gpuprof_sampling_config_free(config);
    gpuprof_sampling_config_free(copy);
}
END_TEST

START_TEST(a_merge_takes_present_fields_and_absent_ones_read_as_defaults)
{
    /* group_id 9, counter_ids packed as [1, 2], and a field from a later Perfetto. */
    static const char later[] = "\x08\x09\x22\x02\x01\x02\x78\x05";
    struct gpuprof_counter_group *other = gpuprof_counter_group_decode(later, strlen(later));
    struct gpuprof_counter_group *group = sample_group();
    size_t count;
    ck_assert(!gpuprof_counter_group_has_name(other));
    ck_assert_str_eq(gpuprof_counter_group_name(other), "");
    ck_assert_int_eq(gpuprof_counter_group_merge(group, other), 0);
    ck_assert_uint_eq(gpuprof_counter_group_group_id(group), 9);
    ck_assert_str_eq(gpuprof_counter_group_name(group), "L2");
    ck_assert(gpuprof_counter_group_counter_ids(group, &count)[3] == 2 && count == 4);
    ck_assert(gpuprof_counter_group_contains(group, 7) &&
              !gpuprof_counter_group_contains(group, 8));
    ck_assert_uint_eq(gpuprof_counter_group_encoded_length(other), 8);
    gpuprof_counter_group_clear(group);
    ck_assert(!gpuprof_counter_group_has_group_id(group) && !gpuprof_counter_group_group_id(group));
    ck_assert_str_eq(gpuprof_counter_group_description(group), "");
    gpuprof_counter_group_free(group);
    gpuprof_counter_group_free(other);
}
END_TEST

START_TEST(delimited_messages_follow_each_other_and_a_cut_one_is_refused)
{
    struct gpuprof_sampling_config *config = sample_config();
    struct gpuprof_counter_group *group = sample_group();
    for (int i = 0; i < 100; i++)
        gpuprof_counter_group_add_counter_id(group, 1);
    size_t first_size, second_size, used;
    uint8_t *first = gpuprof_counter_group_encode_delimited(group, &first_size);
    uint8_t *second = gpuprof_sampling_config_encode_delimited(config, &second_size);
    struct buffer stream = {0};
    buffer_add(&stream, first, first_size);
    buffer_add(&stream, second, second_size);
    ck_assert_uint_eq(first_size, gpuprof_counter_group_encoded_length(group) + 2);

    struct gpuprof_counter_group *read_group =
        gpuprof_counter_group_decode_delimited(stream.data, stream.size, &used);
    ck_assert(used == first_size && gpuprof_counter_group_equal(group, read_group));
    struct gpuprof_sampling_config *read_config =
        gpuprof_sampling_config_decode_delimited(stream.data + used, stream.size - used, NULL);
    ck_assert(gpuprof_sampling_config_equal(config, read_config));
    for (size_t size = 0; size < second_size; size++)
        ck_assert_ptr_null(gpuprof_sampling_config_decode_delimited(second, size, NULL));
    ck_assert_ptr_null(gpuprof_counter_group_decode("\x12\x03x\0y", 5));
    ck_assert_str_eq(gpuprof_last_error(), "name holds a NUL byte");

    buffer_free(&stream);
    gpuprof_free(first);
    gpuprof_free(second);
    gpuprof_counter_group_free(group);
    gpuprof_counter_group_free(read_group);
    gpuprof_sampling_config_free(config);
    gpuprof_sampling_config_free(read_config);
}
END_TEST

START_TEST(a_sampler_counts_launches_apart_from_copies)
{
    struct gpuprof_sampling_config *config = sample_config();
    struct gpuprof_sampler *sampler = gpuprof_sampler_new(config);
    const char *ranges[] = {"step 1", "é\"\n"}, *fill = "_ZN2ns4fillIfEEvPT_i";
    gpuprof_sampling_config_free(config);
    for (int i = 0; i < 5; i++) {
        ck_assert_int_eq(gpuprof_sampler_evaluate(sampler, "other", ranges, 1), 0);
        ck_assert_int_eq(gpuprof_sampler_evaluate(sampler, fill, NULL, 0), 0);
        ck_assert_int_eq(gpuprof_sampler_evaluate(sampler, fill, ranges, 2), 0);
        ck_assert_int_eq(gpuprof_sampler_evaluate(sampler, fill, ranges, 1), i == 1 || i == 2);
        ck_assert_int_eq(gpuprof_sampler_evaluate(sampler, "memcpy", ranges, 1), i == 1 || i == 2);
    }
    gpuprof_sampler_free(sampler);

    config = gpuprof_sampling_config_decode("\x1a\x00", 2);
    ck_assert_ptr_null(gpuprof_sampler_new(config));
    ck_assert_str_eq(gpuprof_last_error(), "name filter 0 has no name_glob");
    gpuprof_sampling_config_free(config);
}
END_TEST

SUITE(a_sampling_config_encodes_and_prints_as_protoc_does,
      a_counter_group_encodes_and_prints_as_protoc_does, a_config_is_cloned_merged_and_cleared,
      a_merge_takes_present_fields_and_absent_ones_read_as_defaults,
      delimited_messages_follow_each_other_and_a_cut_one_is_refused,
      a_sampler_counts_launches_apart_from_copies)
