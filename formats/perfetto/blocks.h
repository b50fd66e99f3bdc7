/* Walks the top-level packets of a trace file without decompressing them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* The mark is not aligned, and is valid during the call. */
typedef void blocks_mark_fn(void *context, const void *mark, size_t mark_size);

/*
 * Hands over the mark of each whole block in order (`on_mark` may be NULL), and gives the size of
 * the file up to a torn or zeroed tail. Fails only if the file cannot be read.
 */
int blocks_scan(int fd, blocks_mark_fn *on_mark, void *context, uint64_t *whole_size,
                struct error *error);
