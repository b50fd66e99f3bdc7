#include "formats/config/config_text.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/text.h"

enum {
    DEPTH_LIMIT = 32
};

struct parser {
    const char *at;
    unsigned line, depth;
    struct error *error;
};

/* The fields of one message, while they are added. */
struct field_list {
    struct config_node **tail;
    struct buffer name;
    unsigned line;
};

static int parse_fields(struct parser *parser, struct config_node *message, char closing);

static void parser_advance(struct parser *parser, size_t size)
{
    for (; size; size--, parser->at++)
        parser->line += *parser->at == '\n' || (*parser->at == '\r' && parser->at[1] != '\n');
}

static size_t blank_size(const char *at)
{
    /* Text that was pasted from a page or joined from files holds these, unseen. */
    static const char *const invisible[] = {"\u00a0", "\u200b", "\ufeff"};
    if (*at == '#' || text_starts_with(at, "//"))
        return strcspn(at, "\r\n");
    const char *comment_end = text_starts_with(at, "/*") ? strstr(at + 2, "*/") : NULL;
    if (comment_end)
        return (size_t)(comment_end + 2 - at);
    for (size_t i = 0; i < COUNT_OF(invisible); i++)
        if (text_starts_with(at, invisible[i]))
            return strlen(invisible[i]);
    return strspn(at, " \t\r\n\f\v\x1a");
}

static char parser_peek(struct parser *parser)
{
    for (size_t size = blank_size(parser->at); size; size = blank_size(parser->at))
        parser_advance(parser, size);
    return *parser->at;
}

static bool parser_take(struct parser *parser, char expected)
{
    bool found = parser_peek(parser) == expected;
    parser->at += found;
    return found;
}

static int parser_expected(struct parser *parser, const char *what)
{
    if (!parser_peek(parser))
        return error_set(parser->error, "expected %s, but the file ends", what);
    if (text_starts_with(parser->at, "“") || text_starts_with(parser->at, "‘"))
        return error_set(parser->error, "found a typographic quote; write \" in its place");
    size_t size = MIN(strcspn(parser->at, "\r\n"), text_fit(parser->at, 24));
    return error_set(parser->error, "expected %s, but found '%.*s'", what, (int)size, parser->at);
}

static size_t word_size(const char *at)
{
    return strspn(at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.+-");
}

/* Reads up to `most` digits. Returns how many there were. */
static size_t parse_digits(struct parser *parser, unsigned radix, size_t most, uint32_t *value)
{
    char digits[9] = "";
    size_t size = 0;
    while (size < most && parser->at[size] &&
           strchr(radix == 8 ? "01234567" : "0123456789abcdefABCDEF", parser->at[size]))
        size++;
    memcpy(digits, parser->at, size);
    *value = (uint32_t)strtoul(digits, NULL, (int)radix);
    parser->at += size;
    return size;
}

static bool parse_unicode_escape(struct parser *parser, size_t digits, struct buffer *text)
{
    uint32_t value, low;
    char bytes[4];
    if (parse_digits(parser, 16, digits, &value) != digits)
        return false;
    if (value >> 10 == 0xd800 >> 10 && text_starts_with(parser->at, "\\u")) {
        parser->at += 2;
        if (parse_digits(parser, 16, 4, &low) != 4 || low >> 10 != 0xdc00 >> 10)
            return false;
        value = 0x10000 + ((value & 0x3ff) << 10 | (low & 0x3ff));
    }
    buffer_add(text, bytes, text_encode_utf8(value, bytes));
    return true;
}

/* Reads what follows a backslash. */
static bool parse_escape(struct parser *parser, struct buffer *text)
{
    static const char letters[] = "abfnrtv?\\'\"", meanings[] = "\a\b\f\n\r\t\v?\\'\"";
    char letter = *parser->at;
    const char *simple = letter ? strchr(letters, letter) : NULL;
    bool hexadecimal = letter == 'x' || letter == 'X', unicode = letter == 'u' || letter == 'U';
    parser->at += simple || hexadecimal || unicode;
    if (unicode)
        return parse_unicode_escape(parser, letter == 'u' ? 4 : 8, text);
    uint32_t value = simple ? (unsigned char)meanings[simple - letters] : 0;
    if (!simple && !parse_digits(parser, hexadecimal ? 16 : 8, hexadecimal ? 2 : 3, &value))
        return false;
    unsigned char byte = (unsigned char)value;
    buffer_add(text, &byte, 1);
    return true;
}

static int parse_string(struct parser *parser, struct buffer *text)
{
    char quote = *parser->at++;
    while (*parser->at != quote) {
        if (strchr("\r\n", *parser->at))
            return error_set(parser->error, "a string lacks its closing %c", quote);
        if (*parser->at++ != '\\')
            buffer_add(text, parser->at - 1, 1);
        else if (!parse_escape(parser, text))
            return error_set(parser->error,
                             "a string has a bad escape; write \\\\ for a backslash");
    }
    parser->at++;
    return 0;
}

static bool parser_at_string(struct parser *parser)
{
    return parser_peek(parser) == '"' || *parser->at == '\'';
}

static int parse_scalar(struct parser *parser, struct config_node *node)
{
    struct buffer text = {0};
    int result = 0;
    node->kind = parser_at_string(parser) ? CONFIG_STRING : CONFIG_WORD;
    node->line = parser->line;
    while (result == 0 && parser_at_string(parser))
        result = parse_string(parser, &text);
    if (node->kind == CONFIG_WORD) {
        buffer_add(&text, parser->at, word_size(parser->at));
        parser->at += text.size;
        if (!text.size) {
            parser_expected(parser, "a number, a name or a \"quoted string\"");
            result = error_prefix(parser->error, "%s", node->name);
        }
    }
    node->text_size = text.size;
    node->text = buffer_take(&text);
    return node->text ? result : error_no_memory(parser->error);
}

static int parse_value(struct parser *parser, struct field_list *fields)
{
    struct config_node *node = calloc(1, sizeof *node);
    if (!node)
        return error_no_memory(parser->error);
    *fields->tail = node;
    fields->tail = &node->next;
    node->line = fields->line;
    node->name = strdup(buffer_text(&fields->name));
    if (!node->name || fields->name.failed)
        return error_no_memory(parser->error);
    if (parser_take(parser, '{'))
        return parse_fields(parser, node, '}');
    if (parser_take(parser, '<'))
        return parse_fields(parser, node, '>');
    return parse_scalar(parser, node);
}

static int parse_field(struct parser *parser, struct field_list *fields)
{
    /* An extension is named in brackets. */
    size_t size = parser_peek(parser) == '[' ? strcspn(parser->at, "]\r\n") : 0;
    size = size && parser->at[size] == ']' ? size + 1 : word_size(parser->at);
    if (!size || size > 255)
        return parser_expected(parser, "a field's name");
    buffer_clear(&fields->name);
    buffer_add(&fields->name, parser->at, size);
    fields->line = parser->line;
    parser->at += size;
    parser_take(parser, ':');
    if (!parser_take(parser, '['))
        return parse_value(parser, fields);
    while (!parser_take(parser, ']')) {
        if (parse_value(parser, fields) < 0)
            return -1;
        if (!parser_take(parser, ',') && parser_peek(parser) != ']')
            return parser_expected(parser, "',' or ']'");
        parser_peek(parser);
        fields->line = parser->line;
    }
    return 0;
}

/* `closing` is NUL for the file as a whole. */
static int parse_fields(struct parser *parser, struct config_node *message, char closing)
{
    if (++parser->depth > DEPTH_LIMIT)
        return error_set(parser->error, "messages nest more than %d deep", DEPTH_LIMIT);
    struct field_list fields = {.tail = &message->children};
    int result = 0;
    while (result == 0 && parser_peek(parser) && *parser->at != closing) {
        result = parse_field(parser, &fields);
        if (result == 0 && !parser_take(parser, ','))
            parser_take(parser, ';');
    }
    buffer_free(&fields.name);
    parser->depth--;
    if (result < 0 || !closing || parser_take(parser, closing))
        return result;
    parser->line = message->line;
    return error_set(parser->error, "%s lacks its closing %c", message->name, closing);
}

int config_text_parse(const char *text, struct config_node *root, struct error *error)
{
    struct parser parser = {.at = text, .line = 1, .error = error};
    *root = (struct config_node){.kind = CONFIG_MESSAGE};
    int result = parse_fields(&parser, root, '\0');
    root->line = parser.line;
    return result;
}

void config_text_free(struct config_node *root)
{
    while (root->children) {
        struct config_node *child = root->children;
        root->children = child->next;
        config_text_free(child);
        free(child->name);
        free(child->text);
        free(child);
    }
}
