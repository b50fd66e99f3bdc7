/* Uses the driver alone: two contexts, PTX compiled at run time, virtual memory, and an entry point
 * from cuGetProcAddress. expectations.py holds what it must give. */
#include <cuda.h>
#include <string.h>

#include "app.h"

static const char ptx[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
                          ".visible .entry first_jit() { ret; }\n"
                          ".visible .entry second_jit() { ret; }\n";

static void launch_every_way(const char *name)
{
    CUmodule module = NULL;
    CUfunction function = NULL;
    __typeof__(cuLaunchKernel) *launch_per_thread = NULL;
    CUlaunchConfig config = {2, 1, 1, 64, 1, 1, 0, NULL, NULL, 0};
    CHECK(cuModuleLoadData(&module, ptx));
    CHECK(cuModuleGetFunction(&function, module, name));
    CHECK(cuGetProcAddress("cuLaunchKernel", (void **)&launch_per_thread, 12000,
                           CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL));
    CHECK(cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, NULL, NULL, NULL));
    CHECK(launch_per_thread(function, 1, 1, 1, 32, 1, 1, 0, NULL, NULL, NULL));
    CHECK(cuLaunchKernelEx(&config, function, NULL, NULL));
    CHECK(cuLaunchCooperativeKernel(function, 1, 1, 1, 32, 1, 1, 0, NULL, NULL));
    CHECK(cuCtxSynchronize());
    CHECK(cuModuleUnload(module));
}

static void copy_through_virtual_memory(CUdevice device)
{
    static unsigned host[MIB / sizeof(unsigned)];
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle = 0;
    CUdeviceptr mapped = 0;
    CUdeviceptr plain = 0;
    CHECK(cuMemAlloc(&plain, 4 * MIB));
    CHECK(cuMemAddressReserve(&mapped, 8 * MIB, 0, 0, 0));
    CHECK(cuMemCreate(&handle, 8 * MIB, &properties, 0));
    CHECK(cuMemMap(mapped, 8 * MIB, 0, handle, 0));
    CHECK(cuMemSetAccess(mapped, 8 * MIB, &access, 1));

    CHECK(cuMemcpyHtoD(plain, host, MIB));
    CHECK(cuMemsetD32(plain, 0xC0FFEE, 256));
    CHECK(cuMemcpyDtoD(mapped, plain, 512 * KIB));
    CHECK(cuMemcpyDtoH(host, mapped, 256 * KIB));
    EXPECT(host[255] == 0xC0FFEE && host[256] == 0);

    CHECK(cuMemUnmap(mapped, 8 * MIB));
    CHECK(cuMemRelease(handle));
    CHECK(cuMemAddressFree(mapped, 8 * MIB));
    CHECK(cuMemFree(plain));
}

int main(void)
{
    CUdevice device = 0;
    CUcontext primary = NULL;
    CUcontext own = NULL;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&primary, device));
    CHECK(cuCtxSetCurrent(primary));
    launch_every_way("first_jit");
    copy_through_virtual_memory(device);

    /* The second module's function may well get the handle that the first one's had. */
#if CUDA_VERSION >= 13000
    CHECK(cuCtxCreate(&own, NULL, 0, device));
#else
    CHECK(cuCtxCreate(&own, 0, device));
#endif
    launch_every_way("second_jit");
    CHECK(cuCtxDestroy(own));
    CHECK(cuDevicePrimaryCtxRelease(device));
    puts("driver: ok");
    return 0;
}
