#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/file_server.h"
#include "cli/rewrite.h"
#include "formats/read/pftrace.h"

#define PUBLIC_UI "https://ui.perfetto.dev"
#define GPU_PLUGINS "com.meta.GpuCompute,dev.perfetto.GpuByProcess"

/* The only loopback port that the UI's content security policy lets it fetch from. */
enum {
    UI_PORT = 9001
};

static const struct command_option options[] = {
    {"ui", 0, "URL", "another copy of the Perfetto UI (default: " PUBLIC_UI ")"},
    {"port", 0, "N", "the loopback port to serve on; 0 for any (default: 9001)"},
    {"no-browser", 0, NULL, "only print the address"},
    {0},
};

static int parse_origin(const char *ui, char *origin, size_t origin_size, struct error *error)
{
    bool plain = text_starts_with(ui, "http://") || text_starts_with(ui, "https://");
    for (const char *at = ui; *at; at++)
        plain &= (unsigned char)*at > ' ' && (unsigned char)*at < 0x7f && *at != '#';
    const char *host = plain ? strstr(ui, "//") + 2 : ui;
    size_t size = (size_t)(host - ui) + strcspn(host, "/?");
    if (!plain || ui + size == host || size >= origin_size)
        return error_set(error, "--ui takes an address such as " PUBLIC_UI ", not '%s'", ui);
    text_copy(origin, size + 1, ui);
    return 0;
}

/* Returns a descriptor of a trace of our own, or -1 for anything else. */
static int open_native(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return -1;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    uint8_t head[INPUT_HEAD_SIZE];
    ssize_t size = fd < 0 ? -1 : pread(fd, head, sizeof head, 0);
    if (size > 0 && pftrace_recognises(head, (size_t)size))
        return fd;
    if (fd >= 0)
        close(fd);
    return -1;
}

static FILE *open_trace(const struct arguments *arguments, struct error *error)
{
    int fd = arguments->operand_count == 1 ? open_native(arguments->operands[0]) : -1;
    bool native = fd >= 0;
    if (!native)
        fd = file_open_scratch();
    FILE *stream = fd < 0 ? NULL : fdopen(fd, native ? "r" : "w+");
    if (!stream) {
        error_errno(error, "cannot make a file in %s", file_temporary_folder());
        return NULL;
    }
    if (native)
        return stream;
    if (rewrite_to_stream(arguments->operands, arguments->operand_count, stream, error) == 0) {
        if (fflush(stream) == 0)
            return stream;
        error_errno(error, "cannot convert the trace in %s", file_temporary_folder());
    }
    fclose(stream);
    return NULL;
}

static void open_browser(const char *address)
{
    if (!(getenv("DISPLAY") || getenv("WAYLAND_DISPLAY")) || getenv("SSH_CONNECTION"))
        return;
    char *const words[] = {"xdg-open", (char *)address, NULL};
    pid_t child;
    posix_spawnp(&child, words[0], NULL, NULL, words, environ);
}

static void announce(const struct arguments *arguments, const char *ui,
                     const struct file_server *server)
{
    unsigned fetched_port = strcmp(server->origin, PUBLIC_UI) == 0 ? UI_PORT : server->port;
    bool tunnel_only = fetched_port != server->port;
    struct buffer address = {0};
    buffer_printf(&address, "%s%s#!/?url=http://127.0.0.1:%u%s&enablePlugins=" GPU_PLUGINS, ui,
                  strcmp(ui, server->origin) == 0 ? "/" : "", fetched_port, server->path);
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    const struct passwd *user = getpwuid(geteuid());

    printf("Open this address:\n\n  %s\n\n", buffer_text(&address));
    printf("%s first run this where your browser is:\n\n  ssh -N -L %u:127.0.0.1:%u %s%s%s\n\n",
           tunnel_only ? "The public UI fetches only from port 9001, so"
                       : "If this machine is remote,",
           fetched_port, server->port, user ? user->pw_name : "", user ? "@" : "", host);
    printf("Serving on 127.0.0.1:%u until Ctrl-C.\n", server->port);
    fflush(stdout);
    if (!tunnel_only && !arguments_has(arguments, "no-browser"))
        open_browser(buffer_text(&address));
    buffer_free(&address);
}

static int view_run(const struct arguments *arguments, struct error *error)
{
    const char *ui = arguments_value(arguments, "ui", PUBLIC_UI);
    char origin[256];
    uint64_t port;
    if (parse_origin(ui, origin, sizeof origin, error) != 0)
        return -1;
    if (units_parse_count(arguments_value(arguments, "port", "9001"), UINT16_MAX, &port, error))
        return error_prefix(error, "--port");
    FILE *trace = open_trace(arguments, error);
    if (!trace)
        return -1;

    /* Its threads may outlive this function. */
    static struct file_server server;
    server.file_fd = fileno(trace);
    text_copy(server.origin, sizeof server.origin, origin);
    const char *name = basename(arguments->operands[0]);
    if (file_server_listen(&server, (uint16_t)port, name[0] && name[0] != '.' ? name : "trace",
                           error) == 0) {
        announce(arguments, ui, &server);
        file_server_run(&server, error);
    } else if (errno == EADDRINUSE) {
        error_set(error,
                  "port %u is in use; stop the other `gpuprof view` or trace processor, "
                  "or add --port 0",
                  (unsigned)port);
    }
    fclose(trace);
    return -1;
}

const struct command cmd_view = {
    .name = "view",
    .summary = "Open a trace in the Perfetto UI",
    .operands = "FILE...",
    .min_operands = 1,
    .max_operands = ANY_NUMBER,
    .description =
        "Prints an address that opens the trace in the Perfetto UI with its GPU plug-ins on, and "
        "the ssh command for a remote machine. The UI runs in your browser, so nothing is "
        "uploaded. Only this trace is served, and only on 127.0.0.1, until Ctrl-C.\n"
        "Other formats, and several files, are converted first.",
    .examples = "gpuprof view app.pftrace\n"
                "gpuprof view --ui http://localhost:10000 step.pt.trace.json.gz",
    .options = options,
    .run = view_run,
};
