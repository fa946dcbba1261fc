#include "cuda/finish.cuh"

#include <climits>

#define TRY(call)                                                                                  \
    if (cudaError_t error = (call))                                                                \
    return cudaGetErrorString(error)

const char *cuda_chip(Chip *chip)
{
    int device;
    cudaFuncAttributes code;
    TRY(cudaGetDevice(&device));
    TRY(cudaDeviceGetAttribute(&chip->multiprocessors, cudaDevAttrMultiProcessorCount, device));
    TRY(cudaDeviceGetAttribute(&chip->shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                               device));
    TRY(cudaFuncGetAttributes(&code, add_parts<float>));
    chip->is_hopper = code.ptxVersion == 90;
    return nullptr;
}

/* The driver is asked through the runtime, so that the library loads where there is none. */
static const char *describe_to_copy_engine(Matrix &matrix)
{
    void *encode;
    TRY(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000,
                                         cudaEnableDefault));
    const cuuint64_t sizes[] = {cuuint64_t(matrix.columns), cuuint64_t(matrix.rows)},
                     pitch = matrix.pitch;
    const cuuint32_t box[] = {PANEL, cuuint32_t(matrix.box_rows)}, steps[] = {1, 1};
    CUresult result = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(encode)(
        &matrix.map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, const_cast<char *>(matrix.data), sizes,
        &pitch, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return result == CUDA_SUCCESS ? nullptr : "the driver refuses a tensor map";
}

static const char *place_operands(Job &job, Chip chip, char *scratch, cudaStream_t stream)
{
    const Product &product = job.product;
    int64_t pitch = term_pitch(product.k) * 2, row_bytes = product.k * 2LL;
    const char *x = static_cast<const char *>(product.x);
    if (job.footprint.x_scratch) {
        TRY(cudaMemcpy2DAsync(scratch, pitch, x, row_bytes, row_bytes, product.m,
                              cudaMemcpyDeviceToDevice, stream));
        x = scratch;
    }
    if (job.footprint.parts_scratch)
        job.parts = reinterpret_cast<float *>(scratch + job.footprint.x_scratch);
    job.x = {{}, x, product.m, pitch, product.k, job.footprint.x_bytes / ROW_BYTES};
    if (product.format) {
        job.strip = strips_of(&product);
    } else {
        job.terms = {{},
                     static_cast<const char *>(product.weight),
                     int64_t{TERMS} * product.n,
                     pitch,
                     product.k,
                     job.plan.outputs};
        if (const char *error = chip.is_hopper ? describe_to_copy_engine(job.terms) : nullptr)
            return error;
    }
    return chip.is_hopper ? describe_to_copy_engine(job.x) : nullptr;
}

const char *cuda_multiply(const Product *product, Plan plan, Chip chip, void *scratch, void *stream)
{
    Job job = {{}, {}, *product, plan, footprint_of(product, plan, chip)};
    int64_t blocks = job.footprint.row_tiles * job.footprint.output_tiles * plan.splits;
    if (blocks > INT_MAX)
        return "the product has too many tiles";
    cudaLaunchConfig_t launch = {dim3(blocks), dim3(job.footprint.threads),
                                 size_t(job.footprint.shared_bytes),
                                 static_cast<cudaStream_t>(stream)};
    if (const char *error = place_operands(job, chip, static_cast<char *>(scratch), launch.stream))
        return error;

    cudaLaunchAttribute hopper[] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                    {cudaLaunchAttributeClusterDimension}};
    hopper[0].val.programmaticStreamSerializationAllowed = plan.overlaps;
    hopper[1].val.clusterDim = {unsigned(plan.splits), 1, 1};
    launch.attrs = hopper;
    launch.numAttrs = !chip.is_hopper ? 0 : plan.splits > 1 ? 2 : 1;

    Kernel kernel = !product->format        ? router_kernel(product->dtype, plan.outputs)
                    : product->dtype == F16 ? matmul_kernel<half>(*product, plan.rows)
                                            : matmul_kernel<nv_bfloat16>(*product, plan.rows);
    TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             chip.shared_bytes));
    TRY(cudaLaunchKernelEx(&launch, kernel, job));
    if (job.parts) {
        kernel = !product->format        ? add_parts<float>
                 : product->dtype == F16 ? add_parts<half>
                                         : add_parts<nv_bfloat16>;
        launch = {dim3(divide_up(int64_t{product->m} * product->n, 256)), dim3(256), 0,
                  launch.stream};
        TRY(cudaLaunchKernelEx(&launch, kernel, job));
    }
    return nullptr;
}
