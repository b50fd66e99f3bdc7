/* Runs one importer on a file, and keeps what it delivered. */
#pragma once

#include "formats/read/importer.h"

struct imported {
    int result;
    struct error error;
    struct event **events; /* valid until the next import */
    size_t count;
};

struct imported imported_from(const struct importer *importer, const char *path);
size_t imported_count(const struct imported *imported, enum event_kind kind);
/* The index-th event of a kind; fails the test if there is none. */
const struct event *imported_event(const struct imported *imported, enum event_kind kind,
                                   size_t index);
