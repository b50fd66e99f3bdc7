#include "cli/saved_report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "formats/read/json_stream.h"

enum list {
    LIST_DEVICES,
    LIST_KERNELS,
    LIST_NVTX,
    LIST_COPIES,
    LIST_COUNT,
    LIST_NONE = LIST_COUNT /* for a field of the report itself */
};

enum field_type {
    FIELD_WHOLE,
    FIELD_TEXT,
    FIELD_BOOL
};

/* A place is the keys that lead to a value, each followed by a dot; arrays add nothing. */
static const struct {
    const char *place;
    size_t row_size;
} lists[LIST_COUNT] = {
    [LIST_DEVICES] = {"devices.", sizeof(struct report_device)},
    [LIST_KERNELS] = {"kernels.", sizeof(struct report_kernel)},
    [LIST_NVTX] = {"nvtx.", sizeof(struct report_range)},
    [LIST_COPIES] = {"bandwidth.per_direction.", sizeof(struct report_transfers)},
};

#define TOP(member) LIST_NONE, offsetof(struct report, member)
#define DEVICE(member) LIST_DEVICES, offsetof(struct report_device, member)
#define KERNEL(member) LIST_KERNELS, offsetof(struct report_kernel, member)
#define RANGE(member) LIST_NVTX, offsetof(struct report_range, member)
#define COPIES(member) LIST_COPIES, offsetof(struct report_transfers, member)

static const struct field {
    const char *place;
    enum list list;
    size_t offset;
    enum field_type type;
    bool required;
} fields[] = {
    {"schema.", TOP(schema), FIELD_WHOLE, false},
    {"capture.complete.", TOP(capture.complete), FIELD_BOOL, false},
    {"capture.empty.", TOP(capture.empty), FIELD_BOOL, false},
    {"capture.selection.chose.", TOP(selection.chose), FIELD_TEXT, false},
    {"frames.count.", TOP(frames.time.count), FIELD_WHOLE, false},
    {"frames.median_ns.", TOP(frames.time.median_ns), FIELD_WHOLE, false},
    {"frames.stddev_ns.", TOP(frames.time.stddev_ns), FIELD_WHOLE, false},
    {"memory.peak_bytes.", TOP(memory.peak_bytes), FIELD_WHOLE, false},
    {"devices.name.", DEVICE(name), FIELD_TEXT, false},
    {"devices.busy_ns.", DEVICE(split.busy_ns), FIELD_WHOLE, false},
    {"kernels.name.", KERNEL(name), FIELD_TEXT, false},
    {"kernels.count.", KERNEL(time.count), FIELD_WHOLE, false},
    {"kernels.total_ns.", KERNEL(time.total_ns), FIELD_WHOLE, true},
    {"kernels.min_ns.", KERNEL(time.min_ns), FIELD_WHOLE, false},
    {"kernels.median_ns.", KERNEL(time.median_ns), FIELD_WHOLE, false},
    {"kernels.stddev_ns.", KERNEL(time.stddev_ns), FIELD_WHOLE, false},
    {"nvtx.name.", RANGE(name), FIELD_TEXT, false},
    {"nvtx.count.", RANGE(time.count), FIELD_WHOLE, false},
    {"nvtx.total_ns.", RANGE(time.total_ns), FIELD_WHOLE, true},
    {"nvtx.min_ns.", RANGE(time.min_ns), FIELD_WHOLE, false},
    {"nvtx.median_ns.", RANGE(time.median_ns), FIELD_WHOLE, false},
    {"nvtx.stddev_ns.", RANGE(time.stddev_ns), FIELD_WHOLE, false},
    {"nvtx.gpu_ns.", RANGE(gpu_ns), FIELD_WHOLE, false},
    {"bandwidth.per_direction.direction.", COPIES(direction), FIELD_TEXT, false},
    {"bandwidth.per_direction.transfer_count.", COPIES(rates.count), FIELD_WHOLE, false},
    {"bandwidth.per_direction.total_ns.", COPIES(rates.elapsed_ns), FIELD_WHOLE, true},
};

struct reader {
    struct report *report;
    struct buffer rows[LIST_COUNT];
    struct buffer place, value;
    size_t place_sizes[JSON_DEPTH_LIMIT + 2]; /* where the keys of each depth start */
    bool is_trace, is_report, partial;
};

static char *reader_row(struct reader *reader, enum list list)
{
    if (list == LIST_NONE)
        return (char *)reader->report;
    struct buffer *rows = &reader->rows[list];
    return rows->size ? rows->data + rows->size - lists[list].row_size : NULL;
}

static void reader_mark_unknown(struct reader *reader, enum list list)
{
    static const int64_t unknown = REPORT_UNKNOWN;
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
        if (field->list == list && field->type == FIELD_WHOLE)
            memcpy(reader_row(reader, list) + field->offset, &unknown, sizeof unknown);
}

static int reader_open_object(struct reader *reader, struct error *error)
{
    for (enum list list = 0; list < LIST_COUNT; list++) {
        if (strcmp(buffer_text(&reader->place), lists[list].place) != 0)
            continue;
        void *row = buffer_extend(&reader->rows[list], lists[list].row_size);
        if (!row)
            return error_no_memory(error);
        memset(row, 0, lists[list].row_size);
        reader_mark_unknown(reader, list);
    }
    return 0;
}

static int reader_store(struct reader *reader, const struct field *field,
                        enum json_token_type found, struct error *error)
{
    static const enum json_token_type expected[] = {
        [FIELD_WHOLE] = JSON_NUMBER, [FIELD_TEXT] = JSON_STRING, [FIELD_BOOL] = JSON_BOOLEAN};
    const char *text = buffer_text(&reader->value);
    char *row = reader_row(reader, field->list);
    double number = found == JSON_NUMBER ? strtod(text, NULL) : 0;
    if (!row || found != expected[field->type] || !(number >= 0 && number < 0x1p62))
        return error_set(error, "%.*s cannot be '%.40s'; save the report again",
                         (int)strlen(field->place) - 1, field->place, text);
    void *target = row + field->offset;
    if (field->type == FIELD_WHOLE)
        *(int64_t *)target = llround(number);
    else if (field->type == FIELD_TEXT)
        *(const char **)target = report_copy_text(reader->report, text);
    else
        *(bool *)target = *text == 't';
    return 0;
}

static int reader_take_value(struct reader *reader, const struct json_token *token,
                             struct error *error)
{
    const char *place = buffer_text(&reader->place);
    if (strcmp(place, "partial.") == 0)
        reader->partial = token->type == JSON_BOOLEAN && *token->text == 't';
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++) {
        if (strcmp(place, field->place) != 0)
            continue;
        reader->is_report = true;
        buffer_clear(&reader->value);
        buffer_add(&reader->value, token->text, token->size);
        return reader_store(reader, field, token->type, error);
    }
    return 0;
}

static int reader_take(void *context, const struct json_token *token, struct error *error)
{
    struct reader *reader = context;
    if (token->type == JSON_KEY || token->type == JSON_CLOSE)
        reader->place.size = reader->place_sizes[token->depth + (token->type == JSON_CLOSE)];
    if (token->type == JSON_KEY) {
        buffer_add(&reader->place, token->text, token->size);
        buffer_add_text(&reader->place, ".");
    }
    if (!buffer_extend(&reader->place, 0) || reader->value.failed)
        return error_no_memory(error);
    /* A Chrome trace is left at its first sign, unread. */
    reader->is_trace = token->type == JSON_ARRAY &&
                       (!token->depth || strcmp(reader->place.data, "traceEvents.") == 0);
    if (reader->is_trace)
        return -1;
    if (token->type == JSON_OBJECT || token->type == JSON_ARRAY)
        reader->place_sizes[token->depth + 1] = reader->place.size;
    if (token->type == JSON_OBJECT)
        return reader_open_object(reader, error);
    return token->type >= JSON_STRING ? reader_take_value(reader, token, error) : 0;
}

static int reader_check_rows(const struct reader *reader, struct error *error)
{
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
        for (size_t at = 0; field->required && at < reader->rows[field->list].size;
             at += lists[field->list].row_size) {
            int64_t value;
            memcpy(&value, reader->rows[field->list].data + at + field->offset, sizeof value);
            if (value == REPORT_UNKNOWN)
                return error_set(error, "a row lacks %.*s; save the report again",
                                 (int)strlen(field->place) - 1, field->place);
        }
    return 0;
}

static void *reader_keep_rows(struct reader *reader, enum list list, size_t *count)
{
    *count = reader->rows[list].size / lists[list].row_size;
    void *rows = report_allocate(reader->report, *count + 1, lists[list].row_size);
    if (rows && *count)
        memcpy(rows, reader->rows[list].data, reader->rows[list].size);
    return rows;
}

static int reader_finish(struct reader *reader, const struct json_stream *stream,
                         struct error *error)
{
    struct report *report = reader->report;
    if (!stream->whole || stream->flaw_count)
        return error_set(error, "the report is cut short or is not valid JSON; save it again");
    if (report->schema == REPORT_UNKNOWN)
        return error_set(error, "it has no schema, so it is no report of gpuprof's");
    if (report->schema > REPORT_SCHEMA)
        return error_set(error, "the report is from a later gpuprof; update this one");
    if (reader->partial)
        return error_set(error, "the report was saved with --top or --section; save it whole");
    if (reader_check_rows(reader, error) < 0)
        return -1;
    report->devices.rows = reader_keep_rows(reader, LIST_DEVICES, &report->devices.count);
    report->kernels.rows = reader_keep_rows(reader, LIST_KERNELS, &report->kernels.count);
    report->nvtx.rows = reader_keep_rows(reader, LIST_NVTX, &report->nvtx.count);
    report->bandwidth.per_direction.rows =
        reader_keep_rows(reader, LIST_COPIES, &report->bandwidth.per_direction.count);
    return report->failed ? error_no_memory(error) : 0;
}

/* Leaves `found` alone for JSON of another kind. */
static int saved_report_parse(struct input *input, struct report **found, struct error *error)
{
    struct reader reader = {.report = calloc(1, sizeof *reader.report)};
    struct json_stream stream = {.take = reader_take, .context = &reader, .booleans = true};
    if (!reader.report)
        return error_no_memory(error);
    reader_mark_unknown(&reader, LIST_NONE);
    int result = json_stream_read(&stream, input, error);
    if (reader.is_trace || !reader.is_report)
        result = 0;
    else if (result == 0 && reader_finish(&reader, &stream, error) == 0)
        *found = reader.report;
    else
        result = error_prefix(error, "%s", input_path(input));
    if (!*found)
        report_free(reader.report);
    for (enum list list = 0; list < LIST_COUNT; list++)
        buffer_free(&reader.rows[list]);
    buffer_free(&reader.place);
    buffer_free(&reader.value);
    return result;
}

int saved_report_read(const char *path, struct report **report, struct error *error)
{
    *report = NULL;
    struct input *input = input_open(path, NULL, NULL, error);
    if (!input)
        return -1;
    size_t size;
    const uint8_t *head = input_head(input, &size);
    int result = json_stream_recognises(head, size) ? saved_report_parse(input, report, error) : 0;
    input_close(input);
    return result;
}
