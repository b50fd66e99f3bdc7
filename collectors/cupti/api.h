/* The CUPTI calls that the collector makes, and whether it still may. Any thread may call. */
#pragma once

#include <cupti.h>
#include <stdatomic.h>

#include "collectors/cuda/cupti_library.h"

#define API_CALLS(X)                  \
    X(cuptiSubscribe)                 \
    X(cuptiUnsubscribe)               \
    X(cuptiEnableCallback)            \
    X(cuptiGetCallbackName)           \
    X(cuptiGetTimestamp)              \
    X(cuptiSetThreadIdType)           \
    X(cuptiGetContextId)              \
    X(cuptiGetDeviceId)               \
    X(cuptiGetGraphExecId)            \
    X(cuptiGetStreamIdEx)             \
    X(cuptiActivitySetAttribute)      \
    X(cuptiActivityRegisterCallbacks) \
    X(cuptiActivityEnable)            \
    X(cuptiActivityDisable)           \
    X(cuptiActivityFlushAll)          \
    X(cuptiActivityGetNextRecord)     \
    X(cuptiActivityGetNumDroppedRecords)

struct api {
    uint32_t version; /* see enum cupti_api */
    CUpti_SubscriberHandle subscriber;
    bool has_system_thread_ids;
#define API_MEMBER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
    API_CALLS(API_MEMBER)
#undef API_MEMBER
};
/* Written only while the collector starts. */
extern struct api api;

enum api_state {
    API_OFF, /* not started, refused, or in a forked child: touch nothing */
    API_ALIVE,
    API_ENDED /* after a fatal error: buffers may still come */
};
extern _Atomic(enum api_state) api_state;

static inline bool api_alive(void)
{
    return atomic_load_explicit(&api_state, memory_order_relaxed) == API_ALIVE;
}

/* Loads CUPTI and fills `api`. */
const struct cupti_library *api_load(const char *path, struct error *error);

/*
 * Whether a call succeeded. If not, says once what is `lost` by that; with `damage` the capture is
 * then incomplete.
 */
bool api_check(CUptiResult result, const char *lost, bool damage);
