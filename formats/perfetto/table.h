/* A map from bytes to a value of fixed size that never moves. Zeroed is empty. Not thread-safe. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct table {
    struct table_entry *entries;
    size_t count;
    size_t size_bytes;
};

/* The value, or NULL. */
void *table_find(const struct table *table, const void *key, size_t key_size);
/* The value, which is added zeroed if it is new. NULL if memory ran out. `added` may be NULL. */
void *table_get(struct table *table, const void *key, size_t key_size, size_t value_size,
                bool *added);
void table_remove(struct table *table, void *value);
void table_clear(struct table *table);

/* The values in the order of adding, then NULL. */
void *table_first(const struct table *table);
void *table_next(const void *value);
