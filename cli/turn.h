/* Begins and ends a capture's turns. Each turn leaves one finished file. */
#pragma once

#include "cli/run_file.h"

/* Opens a manual window, and waits until `process_count` processes record. No deadline is 0. */
int turn_begin(struct run_table *table, const char *table_path, uint32_t process_count,
               int64_t deadline_ns, struct error *error);

bool turn_is_open(const struct run_table *table);

/* Ends the open turn and finishes its file, whose name goes to `path`. */
int turn_end(struct run_table *table, const struct finish_options *options, char path[PATH_MAX],
             struct error *error);

/* The name of a turn's file. Under bare preload only the latest is known. */
void turn_file(const struct run_table *table, uint32_t turn, char path[PATH_MAX]);

/* Says where a finished trace is. */
void turn_announce(const char *path);
