/* Writes traces through the encoder and reads them back. Any failure to write fails the test. */
#pragma once

#include "formats/perfetto/encoder.h"
#include "formats/read/trace_read.h"
#include "tests/support/imported.h"

/* Starts an encoder that appends to `path`. One is open at a time. */
void traces_open(const char *path);
void traces_add(const struct event *event);
/* Ends the open block, and returns the file's size. */
size_t traces_end_block(const char *mark);
size_t traces_close(void);

#define TRACES_ADD(...) traces_add(&(struct event){__VA_ARGS__})

/* The events are valid until the next read. */
struct imported traces_read(const char *path);
struct imported traces_read_all(const char *const *paths, size_t count,
                                const struct read_options *options);
