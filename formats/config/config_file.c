#include "formats/config/config_file.h"

#include <errno.h>

#include "base/file.h"
#include "base/text.h"
#include "formats/config/config.pb-c.h"
#include "formats/config/config_map.h"
#include "formats/config/config_message.h"

/* Not iconv, which would load a module into the profiled program. */
static void config_add_utf16(struct buffer *text, const uint8_t *data, size_t size, bool big_endian)
{
    uint32_t high = 0;
    for (size_t i = 0; i + 1 < size; i += 2) {
        uint32_t unit = (uint32_t)data[i + !big_endian] << 8 | data[i + big_endian];
        bool paired = high && unit >> 10 == 0xdc00 >> 10;
        char bytes[4];
        if (paired)
            unit = 0x10000 + ((high & 0x3ff) << 10 | (unit & 0x3ff));
        high = unit >> 10 == 0xd800 >> 10 ? unit : 0;
        if (!high)
            buffer_add(text, bytes, text_encode_utf8(unit, bytes));
    }
}

/* Gives the file as UTF-8. False if it holds bytes that no text does. */
static bool config_decode_text(const uint8_t *data, size_t size, struct buffer *text)
{
    bool little = size >= 4 && ((data[0] == 0xff && data[1] == 0xfe) || (!data[1] && !data[3]));
    bool big = size >= 4 && ((data[0] == 0xfe && data[1] == 0xff) || (!data[0] && !data[2]));
    if (little || big)
        config_add_utf16(text, data, size, !little);
    else
        buffer_add(text, data, size);
    for (size_t i = 0; i < text->size; i++) {
        char c = text->data[i];
        bool final_mark = c == '\x1a' && i && i + 1 == text->size;
        if ((unsigned char)c < ' ' && !(c >= '\t' && c <= '\r') && !final_mark)
            return false;
    }
    return true;
}

/*
 * The two messages share field numbers. But a TraceConfig's fields 1 and 2 hold messages and its
 * field 3 a time, where a GpuCounterConfig has numbers and a bool.
 */
static ProtobufCMessage *config_unpack(const uint8_t *data, size_t size, struct error *error)
{
    Config__TraceConfig *trace =
        config_message_unpack(&config__trace_config__descriptor, data, size, error);
    if (trace && (trace->n_data_sources || trace->n_buffers || trace->duration_ms > 1 ||
                  trace->has_max_file_size_bytes || trace->output_path))
        return &trace->base;
    Config__GpuCounterConfig *counters = config_message_unpack(
        &config__gpu_counter_config__descriptor, data, size, trace ? error : NULL);
    config_message_free(trace);
    if (counters && counters->base.n_unknown_fields && !counters->n_counter_names &&
        !counters->instrumented_sampling_config && !counters->has_counter_period_ns) {
        config_message_free(counters);
        error_set(error, "it has none of their fields");
        return NULL;
    }
    return (ProtobufCMessage *)counters;
}

/* A binary config goes through its text form, so that one set of checks serves both. */
static int config_parse_binary(const uint8_t *data, size_t size, struct config_node *root,
                               struct error *error)
{
    ProtobufCMessage *message = config_unpack(data, size, error);
    if (!message)
        return -1;
    struct buffer text = {0};
    config_message_print(message, &text);
    config_message_free(message);
    int result =
        text.failed ? error_no_memory(error) : config_text_parse(buffer_text(&text), root, error);
    buffer_free(&text);
    return result;
}

static int config_parse(struct config_map *map, const uint8_t *data, size_t size,
                        const struct buffer *text, struct config_node *root)
{
    if (!text) {
        if (config_parse_binary(data, size, root, map->error) == 0)
            return 0;
        return error_prefix(map->error, "%s is not a TraceConfig or GpuCounterConfig", map->path);
    }
    map->has_lines = config_text_parse(buffer_text(text), root, map->error) == 0;
    if (map->has_lines)
        return 0;
    error_prefix(map->error, "%s:%u", map->path, root->line);
    config_text_free(root);
    return -1;
}

/* A binary list of counter_names can be all printable, but no text starts with its tag, a digit. */
static bool config_is_printable_binary(const uint8_t *data, size_t size)
{
    if (!size || (data[0] != '2' && data[0] != '*'))
        return false;
    ProtobufCMessage *message = config_unpack(data, size, NULL);
    bool unpacked = message != NULL;
    config_message_free(message);
    return unpacked;
}

int config_file_parse(const char *path, const void *data, size_t size,
                      struct setting_values *values, struct text_list *notes, struct error *error)
{
    struct config_map map = {.path = path, .values = values, .notes = notes, .error = error};
    struct config_node root = {0};
    struct buffer text = {0};
    bool is_text = config_decode_text(data, size, &text) && !config_is_printable_binary(data, size);
    int result = text.failed ? error_no_memory(error)
                             : config_parse(&map, data, size, is_text ? &text : NULL, &root);
    if (result == 0)
        result = config_map_root(&map, &root);
    config_text_free(&root);
    buffer_free(&text);
    return result;
}

int config_file_read(const char *path, struct setting_values *values, struct text_list *notes,
                     struct error *error)
{
    struct buffer contents = {0};
    int result = file_read(path, CONFIG_SIZE_LIMIT, &contents);
    if (result == 0)
        result =
            config_file_parse(path, buffer_text(&contents), contents.size, values, notes, error);
    else if (errno == EFBIG)
        error_set(error, "%s is larger than 1 MiB, the limit for a config", path);
    else
        error_errno(error, "cannot read %s", path);
    buffer_free(&contents);
    return result;
}
