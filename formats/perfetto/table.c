#include "formats/perfetto/table.h"

#include <stdlib.h>

#include "base/hash.h"

struct table_entry {
    UT_hash_handle hh;
    size_t size_bytes; /* with its share of the buckets */
    char value[];      /* and then the key */
};

static struct table_entry *entry_of(const void *value)
{
    return (struct table_entry *)((const char *)value - offsetof(struct table_entry, value));
}

void *table_find(const struct table *table, const void *key, size_t key_size)
{
    struct table_entry *entry;
    HASH_FIND(hh, table->entries, key, key_size, entry);
    return entry ? entry->value : NULL;
}

/* uthash waits for a chain of ten, and in a large table each link is a miss of the cache. */
static void table_keep_chains_short(struct table *table)
{
    UT_hash_table *buckets = table->entries->hh.tbl;
    int out_of_memory = 0; /* which leaves the table as it was */
    if (table->count > buckets->num_buckets)
        HASH_EXPAND_BUCKETS(hh, buckets, out_of_memory);
    (void)out_of_memory;
}

void *table_get(struct table *table, const void *key, size_t key_size, size_t value_size,
                bool *added)
{
    void *value = table_find(table, key, key_size);
    if (added)
        *added = !value;
    if (value)
        return value;

    size_t size_bytes = sizeof(struct table_entry) + value_size + key_size;
    struct table_entry *entry = calloc(1, size_bytes);
    if (!entry)
        return NULL;
    entry->size_bytes = size_bytes + sizeof(UT_hash_bucket);
    memcpy(entry->value + value_size, key, key_size);
    HASH_ADD_KEYPTR(hh, table->entries, entry->value + value_size, key_size, entry);
    if (!entry->hh.tbl) {
        free(entry);
        return NULL;
    }
    table->count++;
    table_keep_chains_short(table);
    table->size_bytes += entry->size_bytes;
    return entry->value;
}

void table_remove(struct table *table, void *value)
{
    struct table_entry *entry = entry_of(value);
    HASH_DEL(table->entries, entry);
    table->count--;
    table->size_bytes -= entry->size_bytes;
    free(entry);
}

void table_clear(struct table *table)
{
    HASH_RELEASE(table->entries, free);
    *table = (struct table){0};
}

void *table_first(const struct table *table)
{
    return table->entries ? table->entries->value : NULL;
}

void *table_next(const void *value)
{
    struct table_entry *next = entry_of(value)->hh.next;
    return next ? next->value : NULL;
}
