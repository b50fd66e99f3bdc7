#include "filters/glob.h"

#include <string.h>

#include "base/text.h"

/* A byte that is not UTF-8 counts as one character, equal only to itself. */
static uint32_t glob_next_character(const char **text)
{
    uint32_t character;
    size_t size = text_decode_utf8(*text, &character);
    if (!size)
        character = UINT32_C(0x110000) + (unsigned char)**text;
    *text += size ? size : 1;
    return character;
}

/* The `]` that closes the set opened at `glob`, or NULL. One that comes first is a member. */
static const char *glob_set_end(const char *glob)
{
    const char *members = glob + 1 + (glob[1] == '^');
    return *members ? strchr(members + 1, ']') : NULL;
}

static bool glob_set_holds(const char *glob, const char *end, uint32_t character)
{
    bool negated = glob[1] == '^', found = false;
    for (const char *at = glob + 1 + negated; at < end;) {
        uint32_t low = glob_next_character(&at), high = low;
        if (*at == '-' && at + 1 < end) {
            at++;
            high = glob_next_character(&at);
        }
        found |= character >= low && character <= high;
    }
    return found != negated;
}

/* Steps over one item of the glob and one character of the name. Neither is at its end. */
static bool glob_step(const char **glob, const char **name)
{
    uint32_t character = glob_next_character(name);
    const char *item = *glob;
    const char *set_end = *item == '[' ? glob_set_end(item) : NULL;
    if (set_end) {
        *glob = set_end + 1;
        return glob_set_holds(item, set_end, character);
    }
    return glob_next_character(glob) == character || *item == '?';
}

bool glob_matches(const char *glob, const char *name)
{
    if (strcmp(glob, name) == 0)
        return true;
    /* Only the last star is ever retried, so the time is at most the product of the lengths. */
    const char *after_star = NULL, *retry = NULL;
    while (*name) {
        if (*glob == '*') {
            after_star = ++glob;
            retry = name;
            if (!*glob)
                return true;
        } else if (!*glob || !glob_step(&glob, &name)) {
            if (!after_star)
                return false;
            glob_next_character(&retry);
            glob = after_star;
            name = retry;
        }
    }
    return glob[strspn(glob, "*")] == '\0';
}

bool glob_matches_any(const struct text_list *globs, const char *name)
{
    for (size_t i = 0; i < globs->count; i++)
        if (glob_matches(globs->items[i], name))
            return true;
    return false;
}
