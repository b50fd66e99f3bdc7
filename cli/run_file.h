/*
 * The file of a run: a first block, then each process's part, then a last block. The first process
 * writes straight to it, and the others to a folder beside it until they are joined. Whatever step
 * is interrupted, finishing again gives the same file.
 */
#pragma once

#include "formats/spool/mark.h"
#include "formats/spool/run_table.h"

/* Creates a turn's file, with its first block. */
int run_file_begin(struct run_table *table, const char *table_path, uint32_t turn,
                   struct error *error);

/* Whether the file with these marks is of a run whose wrapper or program is alive on this host. */
bool run_file_is_live(const struct marks *marks);

struct finish_options {
    /* How long to wait for processes that are still writing. Then they are saved as they stand. */
    int64_t patience_ns;
    bool refuse_live;    /* fail instead, if there is such a process */
    const char *warning; /* for the trace, or NULL */
};

struct finish_result {
    bool changed;
    size_t recovered_count;    /* parts completed from their spools */
    size_t orphaned_count;     /* parts whose spools were gone */
    char table_path[PATH_MAX]; /* of the run, if this call joined it */
};

/* Completes and joins the parts. Takes a file written under bare preload too. */
int run_file_finish(const char *path, const struct finish_options *options,
                    struct finish_result *result, struct error *error);

/* Appends all that the file, its parts and their spools hold now to `target_fd`. */
int run_file_snapshot(const char *path, int target_fd, struct error *error);
