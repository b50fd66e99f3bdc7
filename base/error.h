/* A failure on its way to the user: one line that names the object, the cause and the cure. */
#pragma once

#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))

struct error {
    char text[1024];
};

/* Each returns -1, so that `return error_set(...)` works, and accepts a null `error`. */
int error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
/* Appends ": " and errno's meaning. */
int error_errno(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
/* Puts context and ": " before the text that is there. */
int error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
int error_no_memory(struct error *error);
