// usage: probe stream|timed|busy|cost COUNT
// Work whose true figures are known, or which measures itself, for gpu-check.
#include <algorithm>
#include <chrono>
#include <string.h>
#include <vector>

#include "app.h"

__global__ void copy_words(const float *in, float *out)
{
    size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    out[index] = in[index];
}

__global__ void nothing()
{
}

static void launch_copy(size_t size_bytes, int times)
{
    float *in = device_array<float>(size_bytes), *out = device_array<float>(size_bytes);
    for (int i = 0; i < times; i++) {
        copy_words<<<size_bytes / sizeof(float) / 256, 256>>>(in, out);
    }
    CHECK(cudaDeviceSynchronize());
}

// Several times any L2 cache, so that nearly every byte comes from DRAM.
static void probe_stream(int count)
{
    launch_copy(512 * MIB, count);
}

static void probe_timed(int count)
{
    char *pinned = pinned_array<char>(16 * MIB), *device = device_array<char>(16 * MIB);
    for (int i = 0; i < count; i++) {
        CHECK(cudaMemcpyAsync(device, pinned, 16 * MIB, cudaMemcpyHostToDevice));
        CHECK(cudaMemcpyAsync(pinned, device, 16 * MIB, cudaMemcpyDeviceToHost));
    }
    launch_copy(256 * MIB, count);
}

static double now_ns()
{
    return std::chrono::duration<double, std::nano>(
               std::chrono::steady_clock::now().time_since_epoch())
        .count();
}

// Keeps the GPU busy for `count` milliseconds, with two batches in flight and never none.
static void probe_busy(int count)
{
    float *in = device_array<float>(128 * MIB), *out = device_array<float>(128 * MIB);
    cudaEvent_t marks[] = {new_event(), new_event()};
    double end_ns = now_ns() + count * 1e6;
    for (int batch = 0; now_ns() < end_ns; batch++) {
        CHECK(cudaEventSynchronize(marks[batch % 2]));
        for (int i = 0; i < 20; i++) {
            copy_words<<<128 * MIB / sizeof(float) / 256, 256>>>(in, out);
        }
        CHECK(cudaEventRecord(marks[batch % 2]));
    }
    CHECK(cudaDeviceSynchronize());
}

// The median time of one call of `submit`. Batches are short enough never to fill the queue.
template <typename Submit> double median_ns(int batches, int calls, bool until_done, Submit submit)
{
    std::vector<double> times_ns;
    for (int batch = -1; batch < batches; batch++) {
        double start_ns = now_ns();
        for (int i = 0; i < calls; i++) {
            submit();
        }
        double submitted_ns = now_ns();
        CHECK(cudaDeviceSynchronize());
        if (batch >= 0) {
            times_ns.push_back(((until_done ? now_ns() : submitted_ns) - start_ns) / calls);
        }
    }
    std::sort(times_ns.begin(), times_ns.end());
    return times_ns[times_ns.size() / 2];
}

static void probe_cost(int count)
{
    cudaStream_t stream = new_stream();
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t exec = nullptr;
    auto launch = [&] { nothing<<<1, 1, 0, stream>>>(); };
    double launch_ns = median_ns(count, 400, false, launch);
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < 50; i++) {
        launch();
    }
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&exec, graph, 0));
    double replay_ns = median_ns(count, 10, true, [&] { CHECK(cudaGraphLaunch(exec, stream)); });
    printf("{\"launch_ns\": %.0f, \"replay_ns\": %.0f}\n", launch_ns, replay_ns);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(int count);
    } probes[] = {{"stream", probe_stream},
                  {"timed", probe_timed},
                  {"busy", probe_busy},
                  {"cost", probe_cost}};
    for (const auto &probe : probes) {
        if (argc == 3 && strcmp(argv[1], probe.name) == 0 && atoi(argv[2]) > 0) {
            probe.run(atoi(argv[2]));
            CHECK(cudaGetLastError());
            return 0;
        }
    }
    fprintf(stderr, "usage: probe stream|timed|busy|cost COUNT\n");
    return 2;
}
