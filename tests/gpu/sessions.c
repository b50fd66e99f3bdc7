/*
 * Experiments with CUPTI's counter sessions, which print KEY=VALUE lines.
 *
 *   gpu_sessions records   launches a kernel named after each stage of a range profiler's life;
 *                          run under the recorder, it shows which of them get a record
 *   gpu_sessions both      starts the range profiler while PM sampling runs
 */
#include <cupti_pmsampling.h>
#include <string.h>

#include "collectors/counters/range.h"
#include "collectors/cuda/metric_access.h"
#include "collectors/cuda/metric_call.h"
#include "tests/apps/app.h"

#define KERNEL(name) ".visible .entry " name "() { ret; }\n"

static const char ptx[] = ".version 7.0\n.target sm_75\n.address_size 64\n" KERNEL("before")
    KERNEL("started") KERNEL("stopped") KERNEL("disabled");

static CUcontext context;
static CUmodule module;
static struct plan range_plan, sampling_plan;

static void sessions_launch(const char *name)
{
    CUfunction function = NULL;
    CHECK(cuModuleGetFunction(&function, module, name));
    CHECK(cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, NULL, NULL, NULL));
    CHECK(cuCtxSynchronize());
}

static void sessions_plan(struct plan *plan, enum metric_mode mode, const char *metric)
{
    struct error error;
    bool busy = false;
    plan->host = metric_access_open(context, 0, mode, &busy, &error);
    if (!plan->host || metric_list_add(&plan->metrics, plan->host, metric, &error) < 0 ||
        metric_list_schedule(&plan->metrics, plan->host, 1, &plan->schedule, &error) < 0) {
        fprintf(stderr, "%s\n", error.text);
        exit(APP_SKIPPED);
    }
}

static void sessions_try_records(void)
{
    static struct range_session session;
    sessions_launch("before");
    CHECK(range_begin(&session, &range_plan, context, 1));
    sessions_launch("started");
    METRIC_PARAMS(CUpti_RangeProfiler_PopRange_Params, pop,
                  .pRangeProfilerObject = session.profiler);
    METRIC_PARAMS(CUpti_RangeProfiler_Stop_Params, stop, .pRangeProfilerObject = session.profiler);
    METRIC_PARAMS(CUpti_RangeProfiler_Disable_Params, disable,
                  .pRangeProfilerObject = session.profiler);
    printf("push=%s\n", session.pushed ? "accepted" : "refused");
    CHECK(session.pushed ? METRIC_CALL(cuptiRangeProfilerPopRange, &pop) : CUPTI_SUCCESS);
    CHECK(METRIC_CALL(cuptiRangeProfilerStop, &stop));
    sessions_launch("stopped");
    CHECK(METRIC_CALL(cuptiRangeProfilerDisable, &disable));
    sessions_launch("disabled");
}

static CUpti_PmSampling_Object *sessions_start_sampling(void)
{
    const struct buffer *image = &sampling_plan.schedule.image;
    METRIC_PARAMS(CUpti_PmSampling_Enable_Params, enable, .deviceIndex = 0);
    CHECK(METRIC_CALL(cuptiPmSamplingEnable, &enable));
    METRIC_PARAMS(CUpti_PmSampling_SetConfig_Params, config,
                  .pPmSamplingObject = enable.pPmSamplingObject, .configSize = image->size,
                  .pConfig = (const uint8_t *)image->data, .hardwareBufferSize = 64 * MIB,
                  .samplingInterval = 1000000,
                  .triggerMode = CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL);
    METRIC_PARAMS(CUpti_PmSampling_Start_Params, start,
                  .pPmSamplingObject = enable.pPmSamplingObject);
    CHECK(METRIC_CALL(cuptiPmSamplingSetConfig, &config));
    CHECK(METRIC_CALL(cuptiPmSamplingStart, &start));
    return enable.pPmSamplingObject;
}

static void sessions_try_both(void)
{
    static struct range_session session;
    double duration_ns = 0;
    size_t ranges = 0;
    sessions_plan(&sampling_plan, METRIC_SAMPLED, "sm__cycles_active.avg");
    CUpti_PmSampling_Object *sampler = sessions_start_sampling();
    CUptiResult result = range_begin(&session, &range_plan, context, 1);
    if (result == CUPTI_SUCCESS) {
        sessions_launch("started");
        result = range_end(&session, 1, &duration_ns, &ranges);
    }
    printf("range_profiler=%s\nranges=%zu\n", cupti_library_result_name(result), ranges);
    METRIC_PARAMS(CUpti_PmSampling_Stop_Params, stop, .pPmSamplingObject = sampler);
    METRIC_PARAMS(CUpti_PmSampling_Disable_Params, disable, .pPmSamplingObject = sampler);
    printf("sampling_stop=%s\n",
           cupti_library_result_name(METRIC_CALL(cuptiPmSamplingStop, &stop)));
    CHECK(METRIC_CALL(cuptiPmSamplingDisable, &disable));
}

int main(int argc, char **argv)
{
    struct error error;
    EXPECT(argc == 2 && (strcmp(argv[1], "records") == 0 || strcmp(argv[1], "both") == 0));
    CHECK(cuInit(0));
    if (!cupti_library_load(getenv("GPUPROF_CUPTI"), &error)) {
        fprintf(stderr, "%s\n", error.text);
        return 1;
    }
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoadData(&module, ptx));
    sessions_plan(&range_plan, METRIC_PER_KERNEL, "gpu__time_duration.sum");
    if (strcmp(argv[1], "records") == 0)
        sessions_try_records();
    else
        sessions_try_both();
    return 0;
}
