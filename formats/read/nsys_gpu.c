/* The tables of an Nsight Systems export that tell what GPUs did. */
#include <stdio.h>

#include "base/macros.h"
#include "formats/read/nsys_state.h"

/* Every row starts with these, and a table's own columns follow from OWN on. */
#define COMMON_COLUMNS "start end globalPid correlationId deviceId contextId streamId "
#define WORK_COLUMNS COMMON_COLUMNS "graphNodeId graphId "

enum column {
    COLUMN_DEVICE = 4,
    COLUMN_CONTEXT,
    COLUMN_STREAM,
    OWN,
    COLUMN_GRAPH_NODE = OWN,
    COLUMN_GRAPH,
    WORK_OWN
};

enum {
    LAUNCH_COOPERATIVE = 2,
    COPY_KIND_UNIFIED = 11,
    MEMORY_OPERATION_RELEASE = 1
};

static enum memory_kind memory_kind_at(sqlite3_stmt *row, int column)
{
    static const enum memory_kind kinds[] = {MEMORY_PAGEABLE, MEMORY_PINNED,  MEMORY_DEVICE,
                                             MEMORY_ARRAY,    MEMORY_MANAGED, MEMORY_STATIC,
                                             MEMORY_STATIC};
    uint64_t kind = nsys_u64(row, column);
    return nsys_has(row, column) && kind < COUNT_OF(kinds) ? kinds[kind] : MEMORY_UNKNOWN;
}

static void begin_on_device(struct nsys *nsys, sqlite3_stmt *row, enum event_kind kind,
                            struct event *event)
{
    nsys_begin_event(nsys, row, kind, event);
    event->tid = 0;
    event->device = nsys_use_device(nsys, event->process, sqlite3_column_int64(row, COLUMN_DEVICE));
    event->context = nsys_u32(row, COLUMN_CONTEXT);
    event->stream = nsys_u32(row, COLUMN_STREAM);
}

static int put_work(struct nsys *nsys, sqlite3_stmt *row, struct event *event,
                    struct graph_place *graph)
{
    if (event->device == EVENT_NO_DEVICE || !nsys_has(row, 0) || !nsys_has(row, 1)) {
        nsys->unusable_count++;
        return 0;
    }
    /* CUPTI keeps a graph's id in the upper half of its nodes' ids. */
    graph->node = nsys_u64(row, COLUMN_GRAPH_NODE);
    graph->id = nsys_u32(row, COLUMN_GRAPH);
    if (!graph->id)
        graph->id = (uint32_t)(graph->node >> 32);
    return foreign_put(&nsys->foreign, event);
}

#define KERNEL_COLUMNS                                                                        \
    WORK_COLUMNS "@mangledName|@demangledName|@shortName gridX gridY gridZ blockX blockY "    \
                 "blockZ clusterX clusterY clusterZ registersPerThread staticSharedMemory "   \
                 "dynamicSharedMemory sharedMemoryExecuted localMemoryPerThread cacheConfig " \
                 "launchType"

static int take_kernel(void *context, sqlite3_stmt *row)
{
    struct event event;
    struct event_kernel *kernel = &event.kernel;
    begin_on_device(context, row, EVENT_KERNEL, &event);
    int column = WORK_OWN;
    event.name = nsys_has(row, column) ? nsys_text(row, column) : "unknown kernel";
    uint32_t *const shapes[] = {kernel->grid, kernel->block, kernel->cluster};
    for (size_t shape = 0; shape < COUNT_OF(shapes); shape++)
        for (size_t axis = 0; axis < 3; axis++)
            shapes[shape][axis] = nsys_u32(row, ++column);
    kernel->registers_per_thread = nsys_u32(row, ++column);
    kernel->static_shared_bytes = nsys_u32(row, ++column);
    kernel->dynamic_shared_bytes = nsys_u32(row, ++column);
    kernel->shared_config_bytes = nsys_u32(row, ++column);
    kernel->local_bytes_per_thread = nsys_u32(row, ++column);
    kernel->cache_config = nsys_u32(row, ++column);
    kernel->cooperative = nsys_u32(row, ++column) >= LAUNCH_COOPERATIVE;
    return put_work(context, row, &event, &kernel->graph);
}

/* By default nsys times a graph launch as a whole. Without it the GPU would seem idle. */
static int take_whole_graph(void *context, sqlite3_stmt *row)
{
    struct nsys *nsys = context;
    struct event event;
    begin_on_device(nsys, row, EVENT_KERNEL, &event);
    char name[32];
    snprintf(name, sizeof name, "CUDA graph %u", nsys_u32(row, COLUMN_GRAPH));
    event.name = name;
    nsys->whole_graph_count++;
    return put_work(nsys, row, &event, &event.kernel.graph);
}

static uint32_t peer_at(struct nsys *nsys, sqlite3_stmt *row, int column, const struct event *copy)
{
    uint32_t device = nsys_has(row, column)
                          ? nsys_use_device(nsys, copy->process, sqlite3_column_int64(row, column))
                          : EVENT_NO_DEVICE;
    return device == EVENT_NO_DEVICE ? copy->device : device;
}

#define COPY_COLUMNS WORK_COLUMNS "bytes copyKind srcKind dstKind copyCount srcDeviceId dstDeviceId"

static int take_copy(void *context, sqlite3_stmt *row)
{
    static const enum copy_direction directions[] = {
        COPY_UNKNOWN,          COPY_HOST_TO_DEVICE,   COPY_DEVICE_TO_HOST,   COPY_HOST_TO_DEVICE,
        COPY_DEVICE_TO_HOST,   COPY_DEVICE_TO_DEVICE, COPY_DEVICE_TO_DEVICE, COPY_DEVICE_TO_DEVICE,
        COPY_DEVICE_TO_DEVICE, COPY_HOST_TO_HOST,     COPY_PEER_TO_PEER,     COPY_HOST_TO_DEVICE,
        COPY_DEVICE_TO_HOST,   COPY_DEVICE_TO_DEVICE,
    };
    struct event event;
    struct event_copy *copy = &event.copy;
    begin_on_device(context, row, EVENT_COPY, &event);
    uint32_t kind = nsys_u32(row, WORK_OWN + 1), count = nsys_u32(row, WORK_OWN + 4);
    copy->bytes = nsys_u64(row, WORK_OWN);
    copy->direction = kind < COUNT_OF(directions) ? directions[kind] : COPY_UNKNOWN;
    copy->source = memory_kind_at(row, WORK_OWN + 2);
    copy->destination = memory_kind_at(row, WORK_OWN + 3);
    if (kind >= COPY_KIND_UNIFIED && kind < COUNT_OF(directions))
        copy->source = copy->destination = MEMORY_MANAGED;
    copy->batch_count = count > 1 ? count : 0;
    if (copy->direction == COPY_PEER_TO_PEER) {
        copy->source_device = peer_at(context, row, WORK_OWN + 5, &event);
        copy->destination_device = peer_at(context, row, WORK_OWN + 6, &event);
    }
    return put_work(context, row, &event, &copy->graph);
}

static int take_memset(void *context, sqlite3_stmt *row)
{
    struct event event;
    begin_on_device(context, row, EVENT_MEMSET, &event);
    event.memset.bytes = nsys_u64(row, WORK_OWN);
    event.memset.value = (uint32_t)sqlite3_column_int64(row, WORK_OWN + 1);
    event.memset.memory = memory_kind_at(row, WORK_OWN + 2);
    return put_work(context, row, &event, &event.memset.graph);
}

static int take_wait(void *context, sqlite3_stmt *row)
{
    static const enum wait_type types[] = {WAIT_UNKNOWN, WAIT_EVENT, WAIT_STREAM_FOR_EVENT,
                                           WAIT_STREAM, WAIT_CONTEXT};
    struct nsys *nsys = context;
    struct event event;
    begin_on_device(nsys, row, EVENT_WAIT, &event);
    uint32_t type = nsys_u32(row, OWN);
    event.wait.type = type < COUNT_OF(types) ? types[type] : WAIT_UNKNOWN;
    event.wait.cuda_event = nsys_u32(row, OWN + 1);
    return foreign_put(&nsys->foreign, &event);
}

#define MEMORY_COLUMNS                                          \
    COMMON_COLUMNS "memoryOperationType memKind address bytes " \
                   "localMemoryPoolAddress|importedMemoryPoolAddress"

static int take_memory(void *context, sqlite3_stmt *row)
{
    struct nsys *nsys = context;
    struct event event;
    begin_on_device(nsys, row, EVENT_MEMORY, &event);
    uint64_t pool = nsys_u64(row, OWN + 4);
    event.memory = (struct event_memory){
        .release = nsys_u32(row, OWN) == MEMORY_OPERATION_RELEASE,
        .kind = memory_kind_at(row, OWN + 1),
        .source = pool ? SOURCE_STREAM_ORDERED : SOURCE_PLAIN,
        .address = (uint64_t)sqlite3_column_int64(row, OWN + 2),
        .bytes = nsys_u64(row, OWN + 3),
        .pool = pool,
    };
    event.end_ns = event.start_ns;
    return foreign_put(&nsys->foreign, &event);
}

#define POOL_COLUMNS \
    COMMON_COLUMNS "operationType address localMemoryPoolSize localMemoryPoolUtilizedSize"

static int take_pool(void *context, sqlite3_stmt *row)
{
    static const enum pool_operation operations[] = {POOL_CREATED, POOL_DESTROYED, POOL_TRIMMED};
    struct nsys *nsys = context;
    uint32_t operation = nsys_u32(row, OWN);
    if (operation < 1 || operation > COUNT_OF(operations))
        return 0;
    struct event event;
    begin_on_device(nsys, row, EVENT_POOL, &event);
    event.pool = (struct event_pool){operations[operation - 1], nsys_u64(row, OWN + 1),
                                     nsys_u64(row, OWN + 2), nsys_u64(row, OWN + 3)};
    event.end_ns = event.start_ns;
    return foreign_put(&nsys->foreign, &event);
}

const struct nsys_query nsys_gpu_queries[] = {
    {"CUPTI_ACTIVITY_KIND_KERNEL", KERNEL_COLUMNS, NULL, take_kernel},
    {"CUPTI_ACTIVITY_KIND_GRAPH_TRACE", WORK_COLUMNS "none", NULL, take_whole_graph},
    {"CUPTI_ACTIVITY_KIND_MEMCPY", COPY_COLUMNS, NULL, take_copy},
    {"CUPTI_ACTIVITY_KIND_MEMSET", WORK_COLUMNS "bytes value memKind", NULL, take_memset},
    {"CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", COMMON_COLUMNS "syncType eventId", NULL, take_wait},
    {"CUDA_GPU_MEMORY_USAGE_EVENTS", MEMORY_COLUMNS, NULL, take_memory},
    {"CUDA_GPU_MEMORY_POOL_EVENTS", POOL_COLUMNS, NULL, take_pool},
    {0},
};
