#include "formats/config/config_message.h"

#include <inttypes.h>
#include <string.h>

size_t config_varint_read(const uint8_t *data, size_t size, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < size && i < CONFIG_VARINT_LIMIT; i++) {
        if (i == CONFIG_VARINT_LIMIT - 1 && data[i] > 1)
            return 0;
        *value |= (uint64_t)(data[i] & 0x7f) << (7 * i);
        if (data[i] < 0x80)
            return i + 1;
    }
    return 0;
}

size_t config_varint_write(uint64_t value, uint8_t bytes[CONFIG_VARINT_LIMIT])
{
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size++] = (uint8_t)value;
    return size;
}

struct wire_field {
    uint64_t tag;
    const uint8_t *data; /* of a length-prefixed field */
    size_t size;
};

/* Returns the bytes of the field at `data`, or 0 if it is cut or malformed. */
static size_t config_field_read(const uint8_t *data, size_t size, struct wire_field *field)
{
    size_t used = config_varint_read(data, size, &field->tag);
    unsigned wire_type = field->tag & 7;
    uint64_t value = 0, payload = 0;
    if (!used || field->tag < 8 || field->tag > UINT32_MAX)
        return 0;
    if (wire_type == PROTOBUF_C_WIRE_TYPE_32BIT || wire_type == PROTOBUF_C_WIRE_TYPE_64BIT) {
        payload = wire_type == PROTOBUF_C_WIRE_TYPE_32BIT ? 4 : 8;
    } else {
        size_t value_size = config_varint_read(data + used, size - used, &value);
        if (wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
            payload = value;
        else if (wire_type != PROTOBUF_C_WIRE_TYPE_VARINT)
            return 0;
        if (!value_size)
            return 0;
        used += value_size;
    }
    field->data = data + used;
    field->size = (size_t)payload;
    return payload <= size - used ? used + (size_t)payload : 0;
}

/* protobuf-c would cut a string at a NUL and read anything as a bool, and gives no reasons. */
static int config_message_check(const ProtobufCMessageDescriptor *type, const uint8_t *data,
                                size_t size, struct error *error)
{
    for (size_t used; size; data += used, size -= used) {
        struct wire_field found;
        used = config_field_read(data, size, &found);
        if (!used)
            return error_set(error, "a field of %s is cut short or malformed", type->short_name);
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, (unsigned)(found.tag >> 3));
        if (!field)
            continue;
        bool prefixed = (found.tag & 7) == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
        bool number =
            field->type != PROTOBUF_C_TYPE_STRING && field->type != PROTOBUF_C_TYPE_MESSAGE;
        if (prefixed ? number && field->label != PROTOBUF_C_LABEL_REPEATED
                     : !number || (found.tag & 7) != PROTOBUF_C_WIRE_TYPE_VARINT)
            return error_set(error, "%s has the wrong wire type", field->name);
        if (field->type == PROTOBUF_C_TYPE_STRING && memchr(found.data, '\0', found.size))
            return error_set(error, "%s holds a NUL byte", field->name);
        if (field->type == PROTOBUF_C_TYPE_MESSAGE &&
            config_message_check(field->descriptor, found.data, found.size, error) < 0)
            return -1;
    }
    return 0;
}

void *config_message_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size,
                            struct error *error)
{
    if (config_message_check(type, data, size, error) < 0)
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
    uint64_t value;
    size_t prefix = config_varint_read(field->data, field->len, &value);
    buffer_printf(text, "%*s%" PRIu32 ": ", indent, "", field->tag);
    if (field->wire_type == PROTOBUF_C_WIRE_TYPE_VARINT)
        buffer_printf(text, "%" PRIu64 "\n", value);
    else if (field->wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        config_print_string(field->data + prefix, field->len - prefix, text);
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
