/* The least that any tracer asks of CUPTI: launch callbacks and kernel records, both ignored. */
#include <cupti.h>
#include <stdlib.h>

#include "base/macros.h"

enum {
    BUFFER_SIZE = 1 << 20
};

EXPORTED int InitializeInjection(void);

static void ignore_call(void *user, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                        const void *data)
{
    (void)user, (void)domain, (void)id, (void)data;
}

static void give_buffer(uint8_t **buffer, size_t *size, size_t *max_records)
{
    *buffer = malloc(BUFFER_SIZE);
    *size = BUFFER_SIZE;
    *max_records = 0;
}

static void drop_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                        size_t used)
{
    (void)context, (void)stream, (void)size, (void)used;
    free(buffer);
}

int InitializeInjection(void)
{
    CUpti_SubscriberHandle subscriber;
    if (cuptiSubscribe(&subscriber, ignore_call, NULL) ||
        cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API,
                            CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000) ||
        cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API,
                            CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel) ||
        cuptiActivityRegisterCallbacks(give_buffer, drop_buffer) ||
        cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL))
        abort();
    return 1;
}
