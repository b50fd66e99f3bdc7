#include "formats/settings_values.h"

#include <stdlib.h>
#include <string.h>

struct setting_value *settings_values_add(struct setting_values *values, enum setting_id id,
                                          enum setting_source source, const char *text,
                                          const char *origin, struct error *error)
{
    struct setting_value value = {id, source, NAME_ANY, strdup(text), strdup(origin)};
    if (!value.text || !value.origin ||
        !ARRAY_RESERVE(values->items, values->capacity, values->count + 1)) {
        free(value.text);
        free(value.origin);
        error_no_memory(error);
        return NULL;
    }
    values->items[values->count] = value;
    return &values->items[values->count++];
}

void settings_values_free(struct setting_values *values)
{
    for (size_t i = 0; i < values->count; i++) {
        free(values->items[i].text);
        free(values->items[i].origin);
    }
    free(values->items);
    *values = (struct setting_values){0};
}

int settings_list_add(struct text_list *list, const char *text, size_t size, struct error *error)
{
    char **items = reallocarray(list->items, list->count + 1, sizeof *items);
    if (!items)
        return error_no_memory(error);
    list->items = items;
    items[list->count] = strndup(text, size);
    if (!items[list->count])
        return error_no_memory(error);
    list->count++;
    return 0;
}

void settings_list_free(struct text_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (struct text_list){0};
}

/* Reads one item and its separator. Before a `;`, two backslashes stand for one. */
static const char *settings_list_read_item(const char *at, struct buffer *item)
{
    while (*at) {
        size_t backslashes = strspn(at, "\\");
        bool separator = at[backslashes] == ';';
        buffer_add(item, at, separator ? backslashes / 2 : backslashes);
        at += backslashes;
        if (separator && backslashes % 2 == 0)
            return at + 1;
        if (*at)
            buffer_add(item, at++, 1);
    }
    return at;
}

int settings_list_split(struct text_list *list, const char *joined, struct error *error)
{
    struct buffer item = {0};
    int result = 0;
    while (*joined && result == 0) {
        buffer_clear(&item);
        joined = settings_list_read_item(joined, &item);
        if (item.failed)
            result = error_no_memory(error);
        else if (item.size)
            result = settings_list_add(list, item.data, item.size, error);
    }
    buffer_free(&item);
    return result;
}

void settings_list_join(struct buffer *joined, const char *item)
{
    size_t backslashes = 0;
    for (const char *at = item;; at++) {
        if (*at == ';' || !*at)
            buffer_add(joined, at - backslashes, backslashes);
        if (!*at)
            break;
        if (*at == ';')
            buffer_add_text(joined, "\\");
        backslashes = *at == '\\' ? backslashes + 1 : 0;
        buffer_add(joined, at, 1);
    }
    buffer_add_text(joined, ";");
}
