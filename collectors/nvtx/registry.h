/*
 * NVTX's domains, registered strings and category names. Equal names share an entry, and entries
 * last as long as the process, so a handle stays good whatever library made it. Any thread may
 * call.
 */
#pragma once

#include <stdint.h>

struct name;

/* Each returns NULL when memory, or the room of 16 MiB for all of them, has run out. */
const struct name *registry_domain(const char *text);
const struct name *registry_string(const char *text);

/* NULL is the default domain, or no string. */
const char *name_text(const struct name *name);
uint32_t name_domain_id(const struct name *domain);

void registry_set_category(const struct name *domain, uint32_t category, const char *text);
/* NULL if it has no name. Takes no lock. */
const char *registry_category(const struct name *domain, uint32_t category);

void registry_lock(void);
void registry_unlock(void);
