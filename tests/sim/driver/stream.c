/* Streams, events and stream capture. A stream is the time at which it will be idle. */
#include <utlist.h>

#include "driver/driver.h"

enum {
    HALF_QUEUE = 512
};

struct capture {
    uint64_t id;
    CUgraph graph;
    CUstream origin;
    CUstreamCaptureMode mode;
    uint32_t thread;
    struct capture *next;
};

static struct capture *captures;

static bool stream_is_legacy(CUstream stream)
{
    return stream == stream->object.context->legacy_stream;
}

static bool stream_is_blocking(CUstream stream)
{
    return !(stream->flags & CU_STREAM_NON_BLOCKING);
}

void stream_record(CUstream stream)
{
    CUpti_ActivityStream record = {
        .kind = CUPTI_ACTIVITY_KIND_STREAM,
        .contextId = stream->object.context->object.id,
        .streamId = stream->object.id,
        .priority = (uint32_t)stream->priority,
        .flag = stream_is_blocking(stream) ? CUPTI_ACTIVITY_STREAM_CREATE_FLAG_DEFAULT
                                           : CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NON_BLOCKING,
        .correlationId = call_correlation_id(),
    };
    if (stream_is_legacy(stream)) {
        record.flag = CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NULL;
    }
    call_record(&record, sizeof record, 0);
}

CUstream stream_create(CUcontext context, unsigned flags, int priority)
{
    CUstream stream = object_new(OBJECT_STREAM, sizeof *stream);
    stream->object.context = context;
    stream->flags = flags;
    stream->priority = priority;
    if (!context->legacy_stream) {
        context->legacy_stream = stream;
    }
    stream_record(stream);
    if (!stream_is_legacy(stream)) {
        call_notify_resource(CUPTI_CBID_RESOURCE_STREAM_CREATED, context, stream, NULL);
    }
    return stream;
}

CUresult stream_destroy(CUstream stream)
{
    if (stream->capture && stream->capture->origin == stream) {
        sim_breach("destroying a stream would invalidate its capture");
    }
    call_notify_resource(CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING, stream->object.context,
                         stream, NULL);
    nodes_clear(&stream->frontier);
    return object_free(stream);
}

static CUstream stream_of_thread(CUcontext context)
{
    static _Thread_local CUstream own[SIM_MAX_DEVICES];
    CUstream *stream = &own[context->device];
    uint32_t thread = sim_this_thread()->number;
    if (!object_is(*stream, OBJECT_STREAM) || (*stream)->owner_thread != thread ||
        (*stream)->object.context != context) {
        *stream = object_new(OBJECT_STREAM, sizeof **stream);
        (*stream)->object.context = context;
        (*stream)->owner_thread = thread;
        stream_record(*stream);
    }
    return *stream;
}

static CUstream stream_resolve(CUcontext context, CUstream handle, bool is_per_thread)
{
    if (handle == CU_STREAM_PER_THREAD || (!handle && is_per_thread)) {
        return stream_of_thread(context);
    }
    if (!handle || handle == CU_STREAM_LEGACY) {
        return context->legacy_stream;
    }
    return object_is(handle, OBJECT_STREAM) ? handle : NULL;
}

CUstream stream_find(CUstream handle)
{
    return stream_resolve(sim_context_current(), handle, call_is_per_thread());
}

uint32_t sim_stream_id(CUcontext context, CUstream handle, bool is_per_thread)
{
    model_lock();
    if (!context) {
        context = object_is(handle, OBJECT_STREAM) ? handle->object.context : sim_context_current();
    }
    CUstream stream =
        object_is(context, OBJECT_CONTEXT) ? stream_resolve(context, handle, is_per_thread) : NULL;
    uint32_t id = stream ? stream->object.id : 0;
    model_unlock();
    return id;
}

static bool capture_blocks_legacy(CUstream stream)
{
    for (const struct capture *capture = captures; capture; capture = capture->next) {
        if (capture->origin->object.context->legacy_stream == stream &&
            stream_is_blocking(capture->origin)) {
            return true;
        }
    }
    return false;
}

CUresult stream_use(CUstream handle, CUstream *out)
{
    *out = stream_find(handle);
    if (!*out) {
        return CUDA_ERROR_INVALID_HANDLE;
    }
    if (capture_blocks_legacy(*out)) {
        sim_breach("using the legacy stream would invalidate the capture of a blocking stream");
    }
    return CUDA_SUCCESS;
}

static uint64_t stream_idle_ns(CUstream stream)
{
    CUcontext context = stream->object.context;
    if (stream_is_legacy(stream)) {
        return context->blocking_ready_ns;
    }
    return MAX(stream->ready_ns, stream_is_blocking(stream) ? context->legacy_stream->ready_ns : 0);
}

uint64_t stream_begin_work(CUstream stream)
{
    uint64_t earliest_ns = sim_now_ns() + LAUNCH_DELAY_NS;
    uint64_t idle_ns = stream_idle_ns(stream);
    return MAX(earliest_ns, idle_ns);
}

void stream_end_work(CUstream stream, uint64_t end_ns)
{
    CUcontext context = stream->object.context;
    stream->ready_ns = end_ns;
    context->ready_ns = MAX(context->ready_ns, end_ns);
    if (stream_is_blocking(stream)) {
        context->blocking_ready_ns = MAX(context->blocking_ready_ns, end_ns);
    }
}

/* Every half queue, waits for the half before the last: the host is never more than a queue ahead.
 */
void stream_make_room(CUstream stream)
{
    if (++stream->operations % HALF_QUEUE) {
        return;
    }
    uint64_t start_ns = sim_now_ns();
    uint64_t room_ns = stream->half_queue_ns;
    stream->half_queue_ns = stream->ready_ns;
    if (room_ns > start_ns) {
        model_wait_until(room_ns);
        call_record_overhead(CUPTI_ACTIVITY_OVERHEAD_COMMAND_BUFFER_FULL, start_ns);
    }
}

CUresult stream_finish_wait(CUpti_ActivitySynchronizationType type, CUstream stream, CUevent event,
                            uint64_t until_ns, bool is_poll)
{
    uint64_t start_ns = sim_now_ns();
    CUcontext context = event ? event->object.context : sim_context_current();
    CUresult result = is_poll && until_ns > start_ns ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
    CUpti_ActivitySynchronization2 record = {
        .kind = CUPTI_ACTIVITY_KIND_SYNCHRONIZATION,
        .type = type,
        .start = sim_timestamp(start_ns),
        .correlationId = call_correlation_id(),
        .contextId = (stream ? stream->object.context : context)->object.id,
        .streamId = stream ? stream->object.id : CUPTI_SYNCHRONIZATION_INVALID_VALUE,
        .cudaEventId = event ? event->object.id : CUPTI_SYNCHRONIZATION_INVALID_VALUE,
        .returnValue = result,
    };
    if (!is_poll) {
        model_wait_until(until_ns);
    }
    record.end = sim_timestamp(sim_now_ns());
    call_record(&record, sizeof record, 0);
    return result;
}

CUresult stream_wait(CUstream handle, bool is_poll)
{
    CUstream stream = NULL;
    TRY(stream_use(handle, &stream));
    if (stream->capture) {
        sim_breach("waiting on a stream would invalidate its capture");
    }
    return stream_finish_wait(CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE, stream, NULL,
                              stream_is_legacy(stream) ? stream_idle_ns(stream) : stream->ready_ns,
                              is_poll);
}

static struct capture *event_capture(CUevent event)
{
    struct capture *capture = NULL;
    LL_SEARCH_SCALAR(captures, capture, id, event->capture_id);
    return capture;
}

CUresult stream_wait_event(CUstream handle, CUevent event, unsigned flags)
{
    CUstream stream = NULL;
    TRY(stream_use(handle, &stream));
    struct capture *capture = event_capture(event);
    if (capture) {
        if (stream_is_legacy(stream) || (stream->capture && stream->capture != capture)) {
            sim_breach("this stream cannot join the event's capture");
        }
        stream->capture = capture;
        nodes_add(&stream->frontier, event->frontier.items, event->frontier.count);
        return CUDA_SUCCESS;
    }
    if (stream->capture && !(flags & CU_EVENT_WAIT_EXTERNAL)) {
        if (event->time_ns) {
            sim_breach("waiting on an event from outside would invalidate the capture");
        }
        return CUDA_SUCCESS;
    }
    TRY(work_submit(WORK(WAIT_EVENT, .event = event), stream));
    return stream_finish_wait(CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT, stream, event,
                              0, true);
}

CUevent event_create(unsigned flags)
{
    CUevent event = object_new(OBJECT_EVENT, sizeof *event);
    event->flags = flags;
    return event;
}

CUresult event_destroy(CUevent event)
{
    nodes_clear(&event->frontier);
    return object_free(event);
}

CUresult event_record(CUevent event, CUstream handle, unsigned flags)
{
    CUstream stream = NULL;
    TRY(stream_use(handle, &stream));
    if (event->object.context != stream->object.context) {
        return CUDA_ERROR_INVALID_HANDLE;
    }
    if (!stream->capture || (flags & CU_EVENT_RECORD_EXTERNAL)) {
        return work_submit(WORK(EVENT_RECORD, .event = event), stream);
    }
    event->time_ns = 0;
    event->capture_id = stream->capture->id;
    event->frontier.count = 0;
    nodes_add(&event->frontier, stream->frontier.items, stream->frontier.count);
    return CUDA_SUCCESS;
}

static CUresult event_check_readable(CUevent event)
{
    if (event_capture(event)) {
        sim_breach("reading a captured event would invalidate the capture");
    }
    return event->capture_id ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult event_wait(CUevent event, bool is_poll)
{
    TRY(event_check_readable(event));
    return stream_finish_wait(CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE, NULL, event,
                              event->time_ns, is_poll);
}

CUresult event_elapsed(float *elapsed_ms, CUevent start, CUevent end)
{
    TRY(event_check_readable(start));
    TRY(event_check_readable(end));
    if (!start->time_ns || !end->time_ns || start->object.context != end->object.context ||
        ((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING)) {
        return CUDA_ERROR_INVALID_HANDLE;
    }
    if (MAX(start->time_ns, end->time_ns) > sim_now_ns()) {
        return CUDA_ERROR_NOT_READY;
    }
    return PUT(elapsed_ms, (float)((double)(int64_t)(end->time_ns - start->time_ns) / 1e6));
}

CUresult capture_begin(CUstream handle, CUstreamCaptureMode mode, CUgraph graph,
                       const CUgraphNode *frontier, size_t count)
{
    static uint64_t last_id;
    CUstream stream = stream_find(handle);
    TRY(WITH(STREAM, stream, CUDA_SUCCESS));
    if (stream->capture || stream_is_legacy(stream)) {
        return stream->capture ? CUDA_ERROR_ILLEGAL_STATE : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    graph = graph ? graph : graph_create();
    stream->capture = sim_calloc(1, sizeof *stream->capture);
    *stream->capture =
        (struct capture){++last_id, graph, stream, mode, sim_this_thread()->number, captures};
    captures = stream->capture;
    nodes_add(&stream->frontier, frontier, count);
    return CUDA_SUCCESS;
}

CUresult capture_end(CUstream handle, CUgraph *out)
{
    CUstream origin = stream_find(handle);
    TRY(WITH(STREAM, origin, CUDA_SUCCESS));
    struct capture *capture = origin->capture;
    if (!capture || capture->origin != origin) {
        return capture ? CUDA_ERROR_STREAM_CAPTURE_UNMATCHED : CUDA_ERROR_ILLEGAL_STATE;
    }
    for (CUstream stream = NULL; (stream = object_next(OBJECT_STREAM, stream));) {
        if (stream->capture == capture) {
            stream->capture = NULL;
            nodes_clear(&stream->frontier);
        }
    }
    (void)PUT(out, capture->graph);
    LL_DELETE(captures, capture);
    free(capture);
    return CUDA_SUCCESS;
}

CUresult capture_add(CUstream stream, struct work *work)
{
    CUgraphNode node = NULL;
    if (work->is_blocking) {
        sim_breach("a blocking call would invalidate the capture");
    }
    TRY(graph_add(&node, stream->capture->graph, stream->frontier.items, stream->frontier.count,
                  work));
    stream->frontier.count = 0;
    nodes_add(&stream->frontier, &node, 1);
    return CUDA_SUCCESS;
}

CUresult capture_get(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                     const CUgraphNode **frontier, size_t *count)
{
    CUstream stream = stream_find(handle);
    TRY(WITH(STREAM, stream, CUDA_SUCCESS));
    if (capture_blocks_legacy(stream)) {
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    }
    if (stream->capture) {
        (void)PUT(id, stream->capture->id);
        (void)PUT(graph, stream->capture->graph);
        (void)PUT(frontier, stream->frontier.items);
        (void)PUT(count, stream->frontier.count);
    }
    return PUT(status,
               stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult capture_set_frontier(CUstream handle, const CUgraphNode *nodes, size_t count,
                              unsigned flags)
{
    CUstream stream = stream_find(handle);
    if (!stream || !stream->capture) {
        return CUDA_ERROR_ILLEGAL_STATE;
    }
    if (flags & CU_STREAM_SET_CAPTURE_DEPENDENCIES) {
        stream->frontier.count = 0;
    }
    nodes_add(&stream->frontier, nodes, count);
    return CUDA_SUCCESS;
}

CUresult capture_exchange_mode(CUstreamCaptureMode *mode)
{
    CUstreamCaptureMode previous = sim_this_thread()->capture_mode;
    sim_this_thread()->capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

void capture_check_unsafe(const char *name)
{
    const struct sim_thread *thread = sim_this_thread();
    for (const struct capture *capture = captures; capture; capture = capture->next) {
        bool is_forbidden = capture->thread == thread->number
                                ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                                      thread->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED
                                : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                      thread->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (is_forbidden) {
            sim_breach("%s would invalidate a capture, in this thread's capture mode", name);
        }
    }
}

void capture_check_context(CUcontext context)
{
    for (const struct capture *capture = captures; capture; capture = capture->next) {
        if (capture->origin->object.context == context) {
            sim_breach("waiting on a context would invalidate a capture in it");
        }
    }
}
