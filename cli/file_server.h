/*
 * A web server for one file, on the loopback address alone. The file's path holds a random secret,
 * since other users of a machine can reach its loopback too.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"

struct file_server {
    int file_fd;      /* the caller's; a regular file */
    char origin[256]; /* the one web page that may read it, such as "https://example.org" */

    int listener_fd;
    uint16_t port;
    char path[256];
    atomic_int client_count;
};

/* Port 0 is any free one. `name` ends the path. On failure errno is kept. */
int file_server_listen(struct file_server *server, uint16_t port, const char *name,
                       struct error *error);
/* Answers requests, each on a thread of its own. Returns only on a failure. */
int file_server_run(struct file_server *server, struct error *error);
