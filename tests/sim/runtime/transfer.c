/* The runtime's copies, memsets and arrays, in the driver's terms. */
#include "runtime/runtime.h"

static const struct {
    enum cudaChannelFormatKind kind;
    int bits;
    CUarray_format format;
} formats[] = {
    {cudaChannelFormatKindUnsigned, 8, CU_AD_FORMAT_UNSIGNED_INT8},
    {cudaChannelFormatKindUnsigned, 16, CU_AD_FORMAT_UNSIGNED_INT16},
    {cudaChannelFormatKindUnsigned, 32, CU_AD_FORMAT_UNSIGNED_INT32},
    {cudaChannelFormatKindSigned, 8, CU_AD_FORMAT_SIGNED_INT8},
    {cudaChannelFormatKindSigned, 16, CU_AD_FORMAT_SIGNED_INT16},
    {cudaChannelFormatKindSigned, 32, CU_AD_FORMAT_SIGNED_INT32},
    {cudaChannelFormatKindFloat, 16, CU_AD_FORMAT_HALF},
    {cudaChannelFormatKindFloat, 32, CU_AD_FORMAT_FLOAT},
};

CUresult transfer_linear(void *to, const void *from, size_t size_bytes, enum cudaMemcpyKind kind,
                         CUstream stream)
{
#define COPY(name, ...)                                 \
    (stream == BLOCKING ? name(__VA_ARGS__, size_bytes) \
                        : name##Async(__VA_ARGS__, size_bytes, stream))
    switch (kind) {
    case cudaMemcpyHostToDevice:
        return COPY(cuMemcpyHtoD, ADDRESS(to), from);
    case cudaMemcpyDeviceToHost:
        return COPY(cuMemcpyDtoH, to, ADDRESS(from));
    case cudaMemcpyDeviceToDevice:
        return COPY(cuMemcpyDtoD, ADDRESS(to), ADDRESS(from));
    case cudaMemcpyHostToHost:
    case cudaMemcpyDefault:
        return COPY(cuMemcpy, ADDRESS(to), ADDRESS(from));
    default:
        return (CUresult)cudaErrorInvalidMemcpyDirection;
    }
#undef COPY
}

#define SIDE_3D(side)                                                                              \
    .side##MemoryType = params->side##Array ? CU_MEMORYTYPE_ARRAY : CU_MEMORYTYPE_UNIFIED,         \
    .side##Array = (CUarray)params->side##Array, .side##Device = ADDRESS(params->side##Ptr.ptr),   \
    .side##Pitch = params->side##Ptr.pitch, .side##Height = params->side##Ptr.ysize,               \
    .side##XInBytes = params->side##Pos.x * sim_array_element_bytes((CUarray)params->side##Array), \
    .side##Y = params->side##Pos.y, .side##Z = params->side##Pos.z
#define COPY_3D                                                         \
    SIDE_3D(src), SIDE_3D(dst),                                         \
        .Height = params->extent.height, .Depth = params->extent.depth, \
        .WidthInBytes = params->extent.width *                          \
                        sim_array_element_bytes(                        \
                            (CUarray)(params->srcArray ? params->srcArray : params->dstArray))

CUDA_MEMCPY3D transfer_describe(const struct cudaMemcpy3DParms *params)
{
    return (CUDA_MEMCPY3D){COPY_3D};
}

CUDA_MEMCPY3D transfer_describe_linear(void *to, const void *from, size_t size_bytes)
{
    return (CUDA_MEMCPY3D){POINTER(dst, to, 0), POINTER(src, from, 0), .WidthInBytes = size_bytes,
                           .Height = 1, .Depth = 1};
}

CUresult transfer_3d(const struct cudaMemcpy3DParms *params, CUstream stream)
{
    CUDA_MEMCPY3D copy = transfer_describe(params);
    return stream == BLOCKING ? cuMemcpy3D(&copy) : cuMemcpy3DAsync(&copy, stream);
}

CUresult transfer_3d_peer(const struct cudaMemcpy3DPeerParms *params, CUstream stream)
{
    CUDA_MEMCPY3D_PEER copy = {COPY_3D, .srcContext = sim_device_primary(params->srcDevice),
                               .dstContext = sim_device_primary(params->dstDevice)};
    return stream == BLOCKING ? cuMemcpy3DPeer(&copy) : cuMemcpy3DPeerAsync(&copy, stream);
}

CUresult transfer_2d(CUDA_MEMCPY2D copy, CUstream stream)
{
    return stream == BLOCKING ? cuMemcpy2DUnaligned(&copy) : cuMemcpy2DAsync(&copy, stream);
}

/* A linear copy that is longer than the array's rows covers whole rows. */
CUresult transfer_rows(CUDA_MEMCPY2D copy, CUarray array, CUstream stream)
{
    size_t row_bytes = array ? sim_array_row_bytes(array) : 0;
    if (row_bytes && copy.WidthInBytes % row_bytes == 0) {
        copy.Height = copy.WidthInBytes / row_bytes;
        copy.WidthInBytes = copy.srcPitch = copy.dstPitch = row_bytes;
    }
    return transfer_2d(copy, stream);
}

/* Whole planes are one memset; partial planes are one each. */
CUresult transfer_fill_3d(struct cudaPitchedPtr to, int value, struct cudaExtent extent,
                          CUstream stream)
{
    size_t planes = extent.height == to.ysize ? 1 : extent.depth;
    size_t rows = extent.height == to.ysize ? extent.height * extent.depth : extent.height;
    for (size_t z = 0; z < planes; z++) {
        CUdeviceptr plane = ADDRESS(to.ptr) + z * to.pitch * to.ysize;
        TRY(stream == BLOCKING
                ? cuMemsetD2D8(plane, to.pitch, (unsigned char)value, extent.width, rows)
                : cuMemsetD2D8Async(plane, to.pitch, (unsigned char)value, extent.width, rows,
                                    stream));
    }
    return CUDA_SUCCESS;
}

CUresult transfer_allocate_3d(struct cudaPitchedPtr *out, struct cudaExtent extent)
{
    *out = (struct cudaPitchedPtr){.xsize = extent.width, .ysize = extent.height};
    return cuMemAllocPitch((CUdeviceptr *)&out->ptr, &out->pitch, extent.width,
                           extent.height * extent.depth, 4);
}

CUresult transfer_create_array(cudaArray_t *out, const struct cudaChannelFormatDesc *format,
                               struct cudaExtent extent, unsigned flags)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (formats[i].kind == format->f && formats[i].bits == format->x) {
            unsigned channels =
                (unsigned)((format->x + format->y + format->z + format->w) / format->x);
            CUDA_ARRAY3D_DESCRIPTOR shape = {extent.width,      extent.height, extent.depth,
                                             formats[i].format, channels,      flags};
            return cuArray3DCreate((CUarray *)out, &shape);
        }
    }
    return (CUresult)cudaErrorInvalidChannelDescriptor;
}

CUresult transfer_get_array(struct cudaChannelFormatDesc *format, struct cudaExtent *extent,
                            unsigned *flags, cudaArray_const_t array)
{
    CUDA_ARRAY3D_DESCRIPTOR shape;
    TRY(cuArray3DGetDescriptor(&shape, (CUarray)array));
    for (size_t i = 0; format && i < COUNT_OF(formats); i++) {
        if (formats[i].format == shape.Format) {
            int bits = formats[i].bits;
            *format = (struct cudaChannelFormatDesc){
                bits, shape.NumChannels > 1 ? bits : 0, shape.NumChannels > 2 ? bits : 0,
                shape.NumChannels > 3 ? bits : 0, formats[i].kind};
        }
    }
    (void)PUT(extent, ((struct cudaExtent){shape.Width, shape.Height, shape.Depth}));
    (void)PUT(flags, shape.Flags);
    return CUDA_SUCCESS;
}
