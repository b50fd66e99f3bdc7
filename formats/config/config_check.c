#include "formats/config/config_check.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/text.h"
#include "formats/config/config.pb-c.h"

/* Fields for Perfetto's own service, each between spaces. They tell a misspelling from a field. */
static const struct {
    const ProtobufCMessageDescriptor *type;
    const char *names;
} foreign_fields[] = {
    {&config__trace_config__descriptor,
     " activate_triggers allow_user_build_tracing android_report_config bugreport_filename"
     " bugreport_score builtin_data_sources cmd_trace_start_delay compress_from_cli compression"
     " compression_type data_source_stop_timeout_ms deferred_start enable_extra_guardrails"
     " exclusive_prio fflush_post_write file_write_period_ms flush_period_ms flush_timeout_ms"
     " guardrail_overrides incident_report_config incremental_state_config lockdown_mode"
     " no_flush_before_write_into_file notes notify_traceur prefer_suspend_clock_for_duration"
     " priority_boost producers session_semaphores statsd_logging statsd_metadata"
     " trace_all_machines trace_attributes trace_filter trace_uuid_lsb trace_uuid_msb"
     " trigger_config unique_session_name write_flush_mode write_into_file "},
    {&config__data_source__descriptor,
     " machine_name_filter producer_name_filter producer_name_regex_filter "},
    {&config__data_source_config__descriptor,
     " buffer_exhausted_policy enable_extra_guardrails interceptor_config"
     " prefer_suspend_clock_for_duration priority_boost protovm_config session_initiator"
     " stop_timeout_ms target_buffer target_buffer_name trace_duration_ms tracing_session_id "},
};

static bool is_foreign(const ProtobufCMessageDescriptor *type, const char *name)
{
    size_t size = strlen(name);
    for (size_t i = 0; i < COUNT_OF(foreign_fields); i++)
        for (const char *at = foreign_fields[i].names; foreign_fields[i].type == type && at[1];
             at = strchr(at + 1, ' '))
            if (strncmp(at + 1, name, size) == 0 && at[1 + size] == ' ')
                return true;
    return false;
}

static const char *nearest_field(const ProtobufCMessageDescriptor *type, const char *name)
{
    struct suggestion suggestion = {.typed = name};
    for (unsigned i = 0; i < type->n_fields; i++)
        text_suggest(&suggestion, type->fields[i].name);
    return suggestion.best;
}

bool config_check_is_counter_config(const struct config_node *root)
{
    for (const struct config_node *node = root->children; node; node = node->next) {
        if (is_foreign(&config__trace_config__descriptor, node->name) ||
            nearest_field(&config__trace_config__descriptor, node->name))
            return false;
        if (nearest_field(&config__gpu_counter_config__descriptor, node->name))
            return true;
    }
    return false;
}

static int unknown_field(const ProtobufCMessageDescriptor *type, const char *name,
                         struct error *error)
{
    const char *nearest = nearest_field(type, name);
    if (nearest)
        return error_set(error, "%s has no field '%s'; did you mean '%s'?", type->short_name, name,
                         nearest);
    struct buffer names = {0};
    for (unsigned i = 0; i < type->n_fields; i++)
        buffer_printf(&names, "%s%s", i ? ", " : "", type->fields[i].name);
    error_set(error, "%s has no field '%s'; gpuprof reads %s", type->short_name, name,
              buffer_text(&names));
    buffer_free(&names);
    return -1;
}

static bool parse_integer(const char *text, uint64_t *number)
{
    char *end;
    int saved_errno = errno;
    errno = 0;
    *number = strtoull(text, &end, 0);
    bool valid = *text >= '0' && *text <= '9' && !*end && !errno;
    errno = saved_errno;
    return valid;
}

static bool parse_bool(const char *text, uint64_t *number)
{
    static const char *const words[] = {"false", "true", "False", "True", "f", "t"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcmp(text, words[i]) == 0) {
            *number = i % 2;
            return true;
        }
    return parse_integer(text, number) && *number <= 1;
}

static bool parse_name_base(const char *text, uint64_t *number)
{
    const ProtobufCEnumValue *value =
        protobuf_c_enum_descriptor_get_value_by_name(&config__name_base__descriptor, text);
    if (value)
        *number = (uint64_t)value->value;
    return value || (parse_integer(text, number) && *number <= CONFIG__NAME_BASE__FUNCTION_NAME);
}

uint64_t config_check_number(const struct config_node *node)
{
    uint64_t number = 0;
    if (!parse_bool(node->text, &number))
        parse_name_base(node->text, &number);
    return number;
}

/* What a field takes, if the node is not that; else NULL. */
static const char *unmet_expectation(const struct config_node *node, ProtobufCType type)
{
    uint64_t number;
    bool word = node->kind == CONFIG_WORD;
    switch (type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        return node->kind == CONFIG_MESSAGE ? NULL : "fields in { }";
    case PROTOBUF_C_TYPE_STRING:
        return node->kind == CONFIG_STRING && strlen(node->text) == node->text_size
                   ? NULL
                   : "a \"quoted string\" without NUL bytes";
    case PROTOBUF_C_TYPE_BOOL:
        return word && parse_bool(node->text, &number) ? NULL : "true or false";
    case PROTOBUF_C_TYPE_ENUM:
        return word && parse_name_base(node->text, &number)
                   ? NULL
                   : "MANGLED_KERNEL_NAME, DEMANGLED_KERNEL_NAME or FUNCTION_NAME";
    case PROTOBUF_C_TYPE_UINT32:
        return word && parse_integer(node->text, &number) && number <= UINT32_MAX
                   ? NULL
                   : "a whole number from 0 to 4294967295";
    default:
        return word && parse_integer(node->text, &number) ? NULL : "a whole number";
    }
}

static int check_value(const struct config_node *node, const ProtobufCFieldDescriptor *field,
                       struct error *error)
{
    const char *expected = unmet_expectation(node, field->type);
    if (!expected)
        return 0;
    if (node->kind == CONFIG_MESSAGE)
        return error_set(error, "%s takes %s, not fields in { }", node->name, expected);
    return error_set(error, "%s takes %s, not %s'%.64s'", node->name, expected,
                     node->kind == CONFIG_STRING ? "the string " : "", node->text);
}

const struct config_node *config_check_fields(const struct config_node *message,
                                              const ProtobufCMessageDescriptor *type,
                                              struct error *error)
{
    uint32_t seen = 0;
    for (const struct config_node *node = message->children; node; node = node->next) {
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field_by_name(type, node->name);
        uint64_t number;
        if (!field && (is_foreign(type, node->name) || parse_integer(node->name, &number)))
            continue;
        if (!field) {
            unknown_field(type, node->name, error);
            return node;
        }
        uint32_t bit = UINT32_C(1) << (field - type->fields);
        if (seen & bit && field->label != PROTOBUF_C_LABEL_REPEATED) {
            error_set(error, "%s is given twice; keep one", node->name);
            return node;
        }
        seen |= bit;
        if (check_value(node, field, error) < 0)
            return node;
    }
    return NULL;
}
