/* JSON on stdout, for the commands that describe this machine. A `key` is NULL inside a list. */
#pragma once

#include <stdint.h>
#include <yajl/yajl_gen.h>

/* Opens the top object. NULL if memory ran out. */
yajl_gen json_out_begin(void);
/* Closes it, and frees the generator. */
void json_out_end(yajl_gen json);

void json_out_object(yajl_gen json, const char *key);
void json_out_list(yajl_gen json, const char *key);

/* A NULL text, a negative whole number and NaN are unknown, and written as null. */
void json_out_text(yajl_gen json, const char *key, const char *text);
void json_out_whole(yajl_gen json, const char *key, int64_t value);
void json_out_real(yajl_gen json, const char *key, double value);
