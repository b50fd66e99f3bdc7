/* How the capture itself went: its processes, selection, windows, losses and loose ends. */
#pragma once

#include "analysis/sweep.h"

enum {
    CAPTURE_UNFINISHED_LIMIT = 100
};

extern const struct sweep_part capture_part;

/* Takes PROCESS, COLLECTOR, THREAD, CONFIG, WINDOW, SELECTION, NOTE, LOSS and END events. */
void capture_add(struct sweep *sweep, struct process *process, const struct event *event);
/* Copies the row's strings. */
void capture_add_unfinished(struct sweep *sweep, const struct report_unfinished *row);
void capture_count_untimed(struct sweep *sweep);
