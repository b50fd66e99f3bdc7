#include "cli/file_server.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"

enum {
    CLIENT_LIMIT = 64,
    REQUEST_LIMIT_BYTES = 16384,
    REQUEST_TIMEOUT_S = 30
};

struct client {
    struct file_server *server;
    int fd;
};

static int file_server_choose_path(struct file_server *server, const char *name)
{
    uint64_t secret[2];
    if (getrandom(secret, sizeof secret, 0) != sizeof secret)
        return -1;
    int start = snprintf(server->path, sizeof server->path, "/%016" PRIx64 "%016" PRIx64 "/",
                         secret[0], secret[1]);
    text_copy(server->path + start, sizeof server->path - (size_t)start, name);
    for (char *at = server->path + start; *at; at++)
        if (!isascii(*at) || !(isalnum(*at) || strchr(".-", *at)))
            *at = '_';
    return 0;
}

int file_server_listen(struct file_server *server, uint16_t port, const char *name,
                       struct error *error)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int yes = 1;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
        bind(fd, (struct sockaddr *)&address, size) != 0 || listen(fd, CLIENT_LIMIT) != 0 ||
        getsockname(fd, (struct sockaddr *)&address, &size) != 0 ||
        file_server_choose_path(server, name) != 0) {
        int cause = errno;
        error_errno(error, "cannot listen on 127.0.0.1:%u", port);
        if (fd >= 0)
            close(fd);
        errno = cause;
        return -1;
    }
    server->listener_fd = fd;
    server->port = ntohs(address.sin_port);
    return 0;
}

/* Reads up to the blank line. False if that never comes. */
static bool client_read_request(const struct client *client, char *request, size_t request_size)
{
    struct timeval timeout = {.tv_sec = REQUEST_TIMEOUT_S};
    setsockopt(client->fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    for (size_t size = 0; size + 1 < request_size;) {
        ssize_t got = read(client->fd, request + size, request_size - 1 - size);
        if (got <= 0)
            return false;
        size += (size_t)got;
        request[size] = '\0';
        if (strstr(request, "\r\n\r\n"))
            return true;
    }
    return false;
}

static bool client_asks(const struct client *client, const char *request, const char *method)
{
    char start[sizeof client->server->path + 32];
    snprintf(start, sizeof start, "%s %s ", method, client->server->path);
    return text_starts_with(request, start);
}

static int client_send_head(const struct client *client, const char *status, off_t size)
{
    struct buffer head = {0};
    buffer_printf(&head,
                  "HTTP/1.1 %s\r\n"
                  "Content-Type: application/octet-stream\r\n"
                  "Content-Length: %jd\r\n"
                  "Access-Control-Allow-Origin: %s\r\n"
                  "Access-Control-Allow-Private-Network: true\r\n"
                  "Cache-Control: no-store\r\n"
                  "Connection: close\r\n\r\n",
                  status, (intmax_t)size, client->server->origin);
    int result = file_write(client->fd, head.data, head.size);
    buffer_free(&head);
    return result;
}

static void client_answer(const struct client *client, const char *request)
{
    int file_fd = client->server->file_fd;
    bool wants_body = client_asks(client, request, "GET");
    struct stat file;
    if (client_asks(client, request, "OPTIONS")) {
        client_send_head(client, "200 OK", 0);
    } else if (!(wants_body || client_asks(client, request, "HEAD")) || fstat(file_fd, &file)) {
        client_send_head(client, "404 Not Found", 0);
    } else if (client_send_head(client, "200 OK", file.st_size) == 0 && wants_body) {
        off_t at = 0;
        while (at < file.st_size && sendfile(client->fd, file_fd, &at, file.st_size - at) > 0)
            continue;
    }
}

static void client_free(struct client *client)
{
    close(client->fd);
    client->server->client_count--;
    free(client);
}

/* Its signals are blocked, so a browser that goes away raises no SIGPIPE. */
static void *client_serve(void *context)
{
    struct client *client = context;
    char request[REQUEST_LIMIT_BYTES];
    if (client_read_request(client, request, sizeof request))
        client_answer(client, request);
    client_free(client);
    return NULL;
}

int file_server_run(struct file_server *server, struct error *error)
{
    for (;;) {
        int fd = accept4(server->listener_fd, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0 && errno != EINTR && errno != ECONNABORTED)
            return error_errno(error, "cannot accept a connection");
        if (fd < 0)
            continue;
        struct client *client = malloc(sizeof *client);
        if (!client) {
            close(fd);
            continue;
        }
        *client = (struct client){server, fd};
        pthread_t thread;
        if (++server->client_count <= CLIENT_LIMIT &&
            thread_start(&thread, "gpuprof-serve", 0, client_serve, client) == 0)
            pthread_detach(thread);
        else
            client_free(client);
    }
}
