/* Uses every form of NVTX call, well and badly, and prints what they return. */
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ATTRIBUTES(...)        \
    (&(nvtxEventAttributes_t){ \
        .version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE, __VA_ARGS__})
#define ASCII(text) .messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = (text)

static void show(int result)
{
    printf("%d ", result);
}

static void *end_range(void *id)
{
    nvtxNameOsThreadW((uint32_t)gettid(), L"wörker");
    nvtxMarkA("on the worker");
    nvtxRangeEnd(*(nvtxRangeId_t *)id);
    return NULL;
}

static void use_stacks(void)
{
    nvtxDomainHandle_t domain = nvtxDomainCreateA("library"), same = nvtxDomainCreateW(L"library");
    nvtxDomainNameCategoryA(domain, 3, "io");
    show(nvtxRangePushA("outer"));
    show(nvtxDomainRangePushEx(
        domain, ATTRIBUTES(.category = 3, .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
                           .message.registered = nvtxDomainRegisterStringA(domain, "registered"))));
    show(nvtxRangePushW(L"wide \u00e9\U0001F600"));
    show(nvtxRangePushEx(ATTRIBUTES(ASCII("with payload"), .payloadType = NVTX_PAYLOAD_TYPE_INT32,
                                    .payload.iValue = -7)));
    show(nvtxDomainRangePop(same));
    show(nvtxDomainRangePop(domain));
    for (int i = 0; i < 4; i++)
        show(nvtxRangePop());
}

static void use_the_rest(void)
{
    nvtxMarkW(L"wide mark");
    nvtxMarkEx(
        ATTRIBUTES(ASCII("real"), .payloadType = NVTX_PAYLOAD_TYPE_DOUBLE, .payload.dValue = 2.5));
    nvtxRangeId_t first = nvtxRangeStartA("first"), second = nvtxRangeStartW(L"second");
    show(first && second && first != second);
    pthread_t thread;
    pthread_create(&thread, NULL, end_range, &first);
    pthread_join(thread, NULL);
    nvtxRangeEnd(second);
    nvtxRangeEnd(second);
    nvtxRangeEnd(123456);
}

static void use_badly(void)
{
    enum {
        HUGE_SIZE = 1 << 20
    };
    char *huge = calloc(1, HUGE_SIZE + 1);
    memset(huge, 'x', HUGE_SIZE);
    nvtxRangePushA(huge);
    nvtxRangePushA(NULL);
    nvtxRangePushW(NULL);
    nvtxRangePushEx(NULL);
    nvtxMarkA(NULL);
    nvtxNameCategoryA(1, NULL);
    nvtxNameOsThreadA(1, NULL);
    for (int i = 0; i < 4; i++)
        nvtxRangePop();
    free(huge);
}

int main(void)
{
    use_stacks();
    use_the_rest();
    use_badly();
    return 0;
}
