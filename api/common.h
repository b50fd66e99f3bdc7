/* What the files that implement the public API share. Any thread may call. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "gpuprof/common.h"

/* The calling thread's error, which gpuprof_last_error() shows. */
struct error *api_error(void);

/* Returns `memory`, and sets the error if that is NULL. */
void *api_allocated(void *memory);

/* Hands a buffer's text to the user; NULL, with the error set, if memory had run out. */
char *api_take_text(struct buffer *text);

/* Writes `text` and frees it. NULL is an earlier failure, which is passed on. */
int api_print_text(char *text, FILE *stream);

/*
 * Copies one sized struct over another, which may come from an older or a newer header. The
 * target keeps its size; fields that the source lacks become 0.
 */
int api_copy_sized(void *target, const void *source);
