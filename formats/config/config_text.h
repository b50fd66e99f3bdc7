/*
 * Protobuf's text format as a tree. It needs no schema, so that it can pass over the fields of
 * other data sources, and it keeps line numbers for messages. Any thread may call.
 */
#pragma once

#include <stddef.h>

#include "base/error.h"

enum config_node_kind {
    CONFIG_MESSAGE,
    CONFIG_STRING,
    CONFIG_WORD /* a number, or the name of a bool's or an enum's value */
};

/* A field with one value. A list becomes a node for each of its items. */
struct config_node {
    char *name;
    unsigned line;
    enum config_node_kind kind;
    char *text; /* of a string or word */
    size_t text_size;
    struct config_node *children, *next;
};

/*
 * Parses NUL-terminated UTF-8 into the children of `root`, which the caller frees even on failure.
 * The error then holds the cause, and root->line the place.
 */
int config_text_parse(const char *text, struct config_node *root, struct error *error);
void config_text_free(struct config_node *root);
