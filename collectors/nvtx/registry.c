#include "collectors/nvtx/registry.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/text.h"
#include "collectors/capture.h"

enum {
    ROOM_BYTES = 16 << 20,
    LABEL_LIMIT = 255, /* for domains and categories, which each of their events repeats */
    CATEGORY_SLOTS = 4096,
    CATEGORY_PROBES = 64
};

struct name {
    uint32_t domain_id;
    UT_hash_handle hh;
    char text[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct name *domains, *strings;
static size_t used_bytes;
static struct category {
    _Atomic uint64_t key; /* 0 while free */
    const struct name *_Atomic name;
} categories[CATEGORY_SLOTS];

void registry_lock(void)
{
    pthread_mutex_lock(&lock);
}

void registry_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static struct name *registry_add(struct name **table, const char *text, size_t size)
{
    struct name *name = used_bytes < ROOM_BYTES ? calloc(1, sizeof *name + size + 1) : NULL;
    if (!name)
        return NULL;
    memcpy(name->text, text, size);
    name->domain_id = HASH_COUNT(*table) + 1;
    HASH_ADD_KEYPTR(hh, *table, name->text, size, name);
    if (!name->hh.tbl) {
        free(name);
        return NULL;
    }
    used_bytes += sizeof *name + size;
    return name;
}

static const struct name *registry_intern(struct name **table, const char *text, size_t limit)
{
    int saved_errno = errno;
    text = text ? text : "";
    size_t size = text_fit(text, limit);
    struct name *name;
    registry_lock();
    HASH_FIND(hh, *table, text, size, name);
    if (!name)
        name = registry_add(table, text, size);
    registry_unlock();
    if (!name)
        capture_note(NOTE_WARNING, "the program registered over 16 MiB of NVTX names: ranges that "
                                   "use later ones have none; pass those as plain strings");
    errno = saved_errno;
    return name;
}

const struct name *registry_domain(const char *text)
{
    return registry_intern(&domains, text, LABEL_LIMIT);
}

const struct name *registry_string(const char *text)
{
    return registry_intern(&strings, text, EVENT_TEXT_LIMIT);
}

const char *name_text(const struct name *name)
{
    return name ? name->text : NULL;
}

uint32_t name_domain_id(const struct name *domain)
{
    return domain ? domain->domain_id : 0;
}

static struct category *registry_find_category(const struct name *domain, uint32_t category,
                                               bool add)
{
    uint64_t key = ((uint64_t)name_domain_id(domain) << 32 | category) + 1;
    for (size_t probe = 0; probe < CATEGORY_PROBES; probe++) {
        struct category *slot = &categories[(hash_mix(key) + probe) % CATEGORY_SLOTS];
        uint64_t found = slot->key;
        if (!found && !add)
            break;
        if ((!found && atomic_compare_exchange_strong(&slot->key, &found, key)) || found == key)
            return slot;
    }
    return NULL;
}

void registry_set_category(const struct name *domain, uint32_t category, const char *text)
{
    struct category *slot = registry_find_category(domain, category, true);
    if (slot)
        slot->name = registry_intern(&strings, text, LABEL_LIMIT);
}

const char *registry_category(const struct name *domain, uint32_t category)
{
    const struct category *slot = registry_find_category(domain, category, false);
    return slot ? name_text(slot->name) : NULL;
}
