#include "formats/config/config_message.h"

#include <inttypes.h>
#include <string.h>

#include "formats/perfetto/wire.h"

/* protobuf-c would cut a string at a NUL and read anything as a bool, and gives no reasons. */
static int config_message_check(const ProtobufCMessageDescriptor *type, struct wire wire,
                                struct error *error)
{
    while (wire_size(wire)) {
        struct wire_field found;
        if (!wire_next(&wire, &found) || found.tag < WIRE_TAG(1, 0) || found.tag > UINT32_MAX)
            return error_set(error, "a field of %s is cut short or malformed", type->short_name);
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, (unsigned)(found.tag >> 3));
        if (!field)
            continue;
        bool string = field->type == PROTOBUF_C_TYPE_STRING;
        bool message = field->type == PROTOBUF_C_TYPE_MESSAGE;
        bool fits = (found.tag & 7) == WIRE_BYTES
                        ? string || message || field->label == PROTOBUF_C_LABEL_REPEATED
                        : (found.tag & 7) == WIRE_VARINT && !string && !message;
        if (!fits)
            return error_set(error, "%s has the wrong wire type", field->name);
        if (string && memchr(found.bytes.at, '\0', wire_size(found.bytes)))
            return error_set(error, "%s holds a NUL byte", field->name);
        if (message && config_message_check(field->descriptor, found.bytes, error) < 0)
            return -1;
    }
    return 0;
}

void *config_message_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size,
                            struct error *error)
{
    const uint8_t *bytes = data;
    if (size && config_message_check(type, (struct wire){bytes, bytes + size}, error) < 0)
        return NULL;
    void *message = protobuf_c_message_unpack(type, NULL, size, data);
    if (!message)
        error_set(error, "the bytes are no %s", type->short_name);
    return message;
}

void config_message_free(void *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}

void config_message_pack(const ProtobufCMessage *message, struct buffer *bytes)
{
    uint8_t *room = buffer_extend(bytes, protobuf_c_message_get_packed_size(message));
    if (room)
        protobuf_c_message_pack(message, room);
}

static void config_print_string(const void *data, size_t size, struct buffer *text)
{
    static const char escaped[] = "\n\r\t\"'\\", letters[] = "nrt\"'\\";
    buffer_add_text(text, "\"");
    for (const unsigned char *byte = data; size; byte++, size--) {
        const char *escape = *byte ? strchr(escaped, *byte) : NULL;
        if (escape)
            buffer_printf(text, "\\%c", letters[escape - escaped]);
        else if (*byte < 0x20 || *byte >= 0x7f)
            buffer_printf(text, "\\%03o", *byte);
        else
            buffer_add(text, byte, 1);
    }
    buffer_add_text(text, "\"\n");
}

static void config_print_fields(const ProtobufCMessage *message, int indent, struct buffer *text);

static void config_print_value(const ProtobufCFieldDescriptor *field, const void *values,
                               size_t index, int indent, struct buffer *text)
{
    buffer_printf(text, "%*s%s%s", indent, "", field->name,
                  field->type == PROTOBUF_C_TYPE_MESSAGE ? " {\n" : ": ");
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        config_print_fields(((const ProtobufCMessage *const *)values)[index], indent + 2, text);
        buffer_printf(text, "%*s}\n", indent, "");
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        const char *string = ((const char *const *)values)[index];
        config_print_string(string, strlen(string), text);
    } else if (field->type == PROTOBUF_C_TYPE_BOOL) {
        buffer_add_text(text, ((const protobuf_c_boolean *)values)[index] ? "true\n" : "false\n");
    } else if (field->type == PROTOBUF_C_TYPE_UINT64) {
        buffer_printf(text, "%" PRIu64 "\n", ((const uint64_t *)values)[index]);
    } else {
        uint32_t number = ((const uint32_t *)values)[index];
        const ProtobufCEnumValue *named =
            field->type == PROTOBUF_C_TYPE_ENUM
                ? protobuf_c_enum_descriptor_get_value(field->descriptor, (int)number)
                : NULL;
        if (named)
            buffer_printf(text, "%s\n", named->name);
        else
            buffer_printf(text, "%" PRIu32 "\n", number);
    }
}

static void config_print_field(const ProtobufCMessage *message,
                               const ProtobufCFieldDescriptor *field, int indent,
                               struct buffer *text)
{
    const void *values = (const char *)message + field->offset;
    const void *quantifier = (const char *)message + field->quantifier_offset;
    size_t count;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        count = *(const size_t *)quantifier;
        values = *(const void *const *)values;
    } else if (field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_MESSAGE) {
        count = *(const void *const *)values != NULL;
    } else {
        count = *(const protobuf_c_boolean *)quantifier != 0;
    }
    for (size_t i = 0; i < count; i++)
        config_print_value(field, values, i, indent, text);
}

static void config_print_unknown(const ProtobufCMessageUnknownField *field, int indent,
                                 struct buffer *text)
{
    struct wire rest = {field->data, field->data + field->len};
    uint64_t value;
    wire_varint(&rest, &value);
    buffer_printf(text, "%*s%" PRIu32 ": ", indent, "", field->tag);
    if (field->wire_type == PROTOBUF_C_WIRE_TYPE_VARINT)
        buffer_printf(text, "%" PRIu64 "\n", value);
    else if (field->wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        config_print_string(rest.at, wire_size(rest), text);
    else
        config_print_string(field->data, field->len, text);
}

static void config_print_fields(const ProtobufCMessage *message, int indent, struct buffer *text)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++)
        config_print_field(message, &message->descriptor->fields[i], indent, text);
    for (unsigned i = 0; i < message->n_unknown_fields; i++)
        config_print_unknown(&message->unknown_fields[i], indent, text);
}

void config_message_print(const ProtobufCMessage *message, struct buffer *text)
{
    config_print_fields(message, 0, text);
}
