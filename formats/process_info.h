/* The calling process as a PROCESS event. Of the environment it takes only ranks and CUDA's own. */
#pragma once

#include "base/buffer.h"
#include "formats/event.h"

struct process_info {
    struct event event; /* points into this struct; its process number is 0 */
    char host[256], boot_id[64];
    struct buffer command, environment;
};

void process_info_read(struct process_info *info);
void process_info_free(struct process_info *info);
