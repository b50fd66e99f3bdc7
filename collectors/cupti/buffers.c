#include "collectors/cupti/buffers.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/macros.h"
#include "collectors/capture.h"
#include "collectors/cupti/allocations.h"
#include "collectors/cupti/api.h"
#include "collectors/cupti/correlation.h"
#include "collectors/cupti/eras.h"
#include "collectors/cupti/records.h"
#include "collectors/own_calls.h"

/* Small, since one unfinished record withholds its whole buffer: this holds 1,200 kernels. */
#define BUFFER_BYTES ((size_t)256 << 10)
#define POOL_LIMIT 16
/* One flush more, which still reaches the memory track before that is drawn. */
#define ALLOCATION_HOLD_NS (250 * NS_PER_MS)
#define FLUSH_TURN_WAIT_S 2
#define LAST_WORK_WAIT_NS (100 * NS_PER_MS)
#define LAST_WORK_POLL_NS (5 * NS_PER_MS)

struct loan {
    uint8_t *buffer;
    int64_t requested_ns;
};

/* Never held across a CUPTI call. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint8_t *pool[POOL_LIMIT];
static size_t pool_count;
/* Kept apart from the buffers, which a tool that takes the callbacks over would free. */
static struct loan *loans;
static size_t loan_count, loan_capacity;

/* Concurrent flushes have deadlocked CUPTI. */
static pthread_mutex_t flush_turn = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t dropped_count;

/* Until then there is nothing to fetch, and cuInit may be running, which other threads can crash.
 */
static atomic_bool records_may_exist;

void buffers_expect_records(void)
{
    records_may_exist = true;
}

static uint8_t *buffers_lend(void)
{
    int64_t now_ns = eras_read(NULL);
    buffers_expect_records();
    pthread_mutex_lock(&lock);
    uint8_t *buffer = NULL;
    if (ARRAY_RESERVE(loans, loan_capacity, loan_count + 1))
        buffer = pool_count ? pool[--pool_count] : calloc(1, BUFFER_BYTES);
    if (buffer)
        loans[loan_count++] = (struct loan){buffer, now_ns};
    pthread_mutex_unlock(&lock);
    return buffer;
}

static void CUPTIAPI buffers_requested(uint8_t **buffer, size_t *size, size_t *record_limit)
{
    int saved_errno = errno;
    /* A forked child must not take locks that its parent's threads may have held. */
    *buffer = api_state == API_OFF ? calloc(1, BUFFER_BYTES) : buffers_lend();
    *size = *buffer ? BUFFER_BYTES : 0;
    *record_limit = 0;
    errno = saved_errno;
}

/* With the lock held. NULL for a buffer that is not ours. */
static struct loan *buffers_find_loan(const uint8_t *buffer)
{
    for (size_t i = 0; i < loan_count; i++)
        if (loans[i].buffer == buffer)
            return &loans[i];
    return NULL;
}

static void buffers_take_back(uint8_t *buffer)
{
    memset(buffer, 0, BUFFER_BYTES);
    pthread_mutex_lock(&lock);
    *buffers_find_loan(buffer) = loans[loan_count - 1];
    loan_count--;
    bool pooled = pool_count < POOL_LIMIT;
    if (pooled)
        pool[pool_count++] = buffer;
    pthread_mutex_unlock(&lock);
    if (!pooled)
        free(buffer);
}

static void buffers_count_dropped(void)
{
    size_t dropped = 0;
    if (!api_alive() || !api_check(api.cuptiActivityGetNumDroppedRecords(NULL, 0, &dropped),
                                   "records that it drops may go uncounted", false))
        return;
    if (dropped) {
        dropped_count += dropped;
        capture_loss("CUPTI dropped records", dropped);
    }
}

static void CUPTIAPI buffers_completed(CUcontext context, uint32_t stream, uint8_t *buffer,
                                       size_t size, size_t valid_size)
{
    (void)context, (void)stream, (void)size;
    if (api_state == API_OFF || !buffer)
        return;
    int saved_errno = errno;
    pthread_mutex_lock(&lock);
    const struct loan *loan = buffers_find_loan(buffer);
    int64_t requested_ns = loan ? loan->requested_ns : 0;
    pthread_mutex_unlock(&lock);

    correlation_prepare();
    if (valid_size)
        records_submit(buffer, valid_size, requested_ns);
    if (requested_ns)
        buffers_take_back(buffer);
    buffers_count_dropped();
    errno = saved_errno;
}

int buffers_start(struct error *error)
{
    /* Only saves CUPTI the clearing, on the program's thread, so a failure costs nothing else. */
    uint8_t zeroed = 1;
    size_t size = sizeof zeroed;
    api.cuptiActivitySetAttribute(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, &size, &zeroed);
    api.has_system_thread_ids =
        api.cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM) == CUPTI_SUCCESS;

    CUptiResult result = api.cuptiActivityRegisterCallbacks(buffers_requested, buffers_completed);
    if (result != CUPTI_SUCCESS)
        return error_set(error, "CUPTI takes no buffers (%s): run gpuprof doctor",
                         cupti_library_result_name(result));
    return 0;
}

/* When CUPTI was given the oldest buffer that it has had since a time; INT64_MAX without one. */
static int64_t buffers_oldest_loan_ns(int64_t since_ns)
{
    int64_t oldest_ns = INT64_MAX;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < loan_count; i++)
        if (loans[i].requested_ns >= since_ns)
            oldest_ns = MIN(oldest_ns, loans[i].requested_ns);
    pthread_mutex_unlock(&lock);
    return oldest_ns;
}

/* False if CUPTI refused, or another thread's flush is stuck. */
static bool buffers_flush_all(uint32_t flags)
{
    if (!records_may_exist)
        return true;
    struct timespec deadline = {.tv_sec = time(NULL) + FLUSH_TURN_WAIT_S};
    if (!api_alive() || pthread_mutex_timedlock(&flush_turn, &deadline) != 0)
        return false;
    own_calls_depth++;
    CUptiResult result = api_alive() ? api.cuptiActivityFlushAll(flags) : CUPTI_SUCCESS;
    own_calls_depth--;
    pthread_mutex_unlock(&flush_turn);
    buffers_count_dropped();
    return api_check(result, "records may be late or missing", false);
}

void buffers_flush(void)
{
    int64_t began_ns = eras_read(NULL);
    buffers_flush_all(0);
    /* Work that runs for long withholds its buffer, but must not hold up every allocation. */
    int64_t withheld_ns = api_alive() && capture_recording() ? buffers_oldest_loan_ns(0) : began_ns;
    allocations_submit(MAX(MIN(began_ns, withheld_ns), began_ns - ALLOCATION_HOLD_NS));
}

/*
 * Whether a flush left work behind. CUPTI may take a new buffer to record the flush itself, and one
 * that even a forced flush did not bring back will never come: neither is waited for.
 */
static bool buffers_flush_leaves_work(int64_t forced_ns)
{
    int64_t began_ns = clock_boot_ns();
    return buffers_flush_all(0) && buffers_oldest_loan_ns(forced_ns) < began_ns;
}

void buffers_drain(void)
{
    static _Atomic int64_t forced_ns;

    /* A program may exit right after a launch. Its work gets a moment to end with its times. */
    int64_t deadline_ns = clock_boot_ns() + LAST_WORK_WAIT_NS;
    while (buffers_flush_leaves_work(forced_ns) && clock_boot_ns() < deadline_ns)
        clock_sleep_ns(LAST_WORK_POLL_NS);
    forced_ns = clock_boot_ns();
    if (!buffers_flush_all(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) && api_alive() &&
        buffers_oldest_loan_ns(0) != INT64_MAX)
        capture_loss("CUPTI kept its last buffers (at least one record)", 1);
    allocations_submit(INT64_MAX);
}

void buffers_finish(void)
{
    buffers_drain();
    uint64_t due = correlation_count_due(), dropped = dropped_count;
    if (due <= dropped)
        return;
    capture_loss("CUPTI sent no record for a launch", due - dropped);
    if (api_alive())
        capture_note(NOTE_WARNING,
                     "CUPTI sent no record for some launches: if the program runs a profiler of "
                     "its own, such as torch.profiler, turn that off");
}
