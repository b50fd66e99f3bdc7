#include "cli/cuda/json_out.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static void print(void *stream, const char *text, size_t size)
{
    fwrite(text, 1, size, stream);
}

static void put_string(yajl_gen json, const char *text)
{
    if (text)
        yajl_gen_string(json, (const unsigned char *)text, strlen(text));
}

yajl_gen json_out_begin(void)
{
    yajl_gen json = yajl_gen_alloc(NULL);
    if (!json)
        return NULL;
    yajl_gen_config(json, yajl_gen_beautify, 1);
    yajl_gen_config(json, yajl_gen_indent_string, "  ");
    yajl_gen_config(json, yajl_gen_print_callback, print, stdout);
    yajl_gen_map_open(json);
    json_out_whole(json, "schema", 1);
    return json;
}

void json_out_end(yajl_gen json)
{
    yajl_gen_map_close(json);
    yajl_gen_free(json);
}

void json_out_object(yajl_gen json, const char *key)
{
    put_string(json, key);
    yajl_gen_map_open(json);
}

void json_out_list(yajl_gen json, const char *key)
{
    put_string(json, key);
    yajl_gen_array_open(json);
}

void json_out_text(yajl_gen json, const char *key, const char *text)
{
    put_string(json, key);
    if (text)
        put_string(json, text);
    else
        yajl_gen_null(json);
}

void json_out_whole(yajl_gen json, const char *key, int64_t value)
{
    put_string(json, key);
    if (value >= 0)
        yajl_gen_integer(json, value);
    else
        yajl_gen_null(json);
}

void json_out_real(yajl_gen json, const char *key, double value)
{
    char text[32];
    int size = snprintf(text, sizeof text, "%.6g", value);
    put_string(json, key);
    if (isfinite(value))
        yajl_gen_number(json, text, (size_t)size);
    else
        yajl_gen_null(json);
}
