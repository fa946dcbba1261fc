#include "runtime/session.h"

#include "abi/ort_api.h"
#include "base/text.h"
#include "os/memory.h"
#include "os/path.h"
#include "runtime/library.h"
#include "weights/convert.h"

#include <stdlib.h>
#include <string.h>

enum { LOG_FATAL = 4, NO_OPTIMIZATION = 0, NOT_IMPLEMENTED = 9 }; /* constants of the API */
enum { LARGEST_BLOB = 1 << 30 };

/* A provider's name in the capability table, in the library's list, and when it is added to a
 * session. CUDA has a function of its own for that. */
typedef struct ProviderNames {
    const char *ours, *listed, *appended;
} ProviderNames;

static const ProviderNames provider_names[] = {
    {.ours = "cuda", .listed = "CUDAExecutionProvider"},
    {.ours = "webgpu", .listed = "WebGpuExecutionProvider", .appended = "WebGPU"},
    {.ours = "openvino", .listed = "OpenVINOExecutionProvider", .appended = "OpenVINO"},
    {.ours = "qnn", .listed = "QNNExecutionProvider", .appended = "QNN"},
    {.ours = "dml", .listed = "DmlExecutionProvider", .appended = "DML"},
    {.ours = "trt-rtx", .listed = "NvTensorRTRTXExecutionProvider", .appended = "NvTensorRtRtx"},
};

typedef const OrtEntry *GetApiBase(void);
typedef void *RegisterCustomOps(void *options, const OrtEntry *entry);

struct Runtime {
    Ort ort;
    const OrtEntry *entry;
    int threads;
    RegisterCustomOps *add_operators; /* or NULL */
    void *env, *options, *allocator, *session;
};

static bool succeeds(const Runtime *runtime, void *status, Error *err)
{
    if (!status)
        return true;
    error_set(err, "%s", runtime->ort.GetErrorMessage(status));
    for (char *c = strchr(err->message, '\n'); c; c = strchr(c, '\n'))
        *c = c[1] ? ' ' : '\0';
    runtime->ort.ReleaseStatus(status);
    return false;
}

#define CALL(name, ...) succeeds(runtime, runtime->ort.name(__VA_ARGS__), err)

/* The library is never unloaded: its threads and destructors outlive our use of it. */
Runtime *runtime_open(const char *path, int threads, Error *err)
{
    SharedLibrary *library = open_ort_library(path, err);
    if (!library)
        return NULL;
    GetApiBase *get_entry = (GetApiBase *)os_library_function(library, "OrtGetApiBase", err);
    const OrtSlot *slots = get_entry ? get_entry()->get_api(ORT_API_LEVEL) : NULL;
    if (!slots) {
        error_set(err, "%s is not ONNX Runtime 1.%d or later", path ? path : "the library",
                  ORT_API_LEVEL);
        return NULL;
    }
    Runtime *runtime = reallocate(NULL, 1, sizeof *runtime);
    *runtime = (Runtime){.ort = ort_bind(slots), .entry = get_entry(), .threads = threads};
    if (CALL(CreateEnv, LOG_FATAL, "rewrite", &runtime->env) &&
        CALL(DisableTelemetryEvents, runtime->env) &&
        CALL(GetAllocatorWithDefaultOptions, &runtime->allocator))
        return runtime;
    runtime_close(runtime);
    return NULL;
}

bool runtime_add_operators(Runtime *runtime, const char *path, Error *err)
{
    SharedLibrary *library = open_ops_library(path, err);
    if (!library)
        return false;
    runtime->add_operators =
        (RegisterCustomOps *)os_library_function(library, "RegisterCustomOps", err);
    return runtime->add_operators != NULL;
}

const char *runtime_version(const Runtime *runtime)
{
    return runtime->entry->get_version();
}

static const ProviderNames *names_of(const char *provider)
{
    for (size_t i = 0; i < COUNT(provider_names); i++)
        if (equals(provider_names[i].ours, provider))
            return &provider_names[i];
    return NULL;
}

bool runtime_has_provider(Runtime *runtime, const char *provider)
{
    const ProviderNames *names = names_of(provider);
    Error *err = &(Error){.message = ""};
    char **listed;
    int count;
    if (!names || !CALL(GetAvailableProviders, &listed, &count))
        return false;
    bool has =
        is_among((Strings){.at = (const char **)listed, .count = (size_t)count}, names->listed);
    return CALL(ReleaseAvailableProviders, listed, count) && has;
}

void runtime_unload(Runtime *runtime)
{
    if (runtime->session)
        runtime->ort.ReleaseSession(runtime->session);
    if (runtime->options)
        runtime->ort.ReleaseSessionOptions(runtime->options);
    runtime->session = runtime->options = NULL;
    os_trim_memory();
}

void runtime_close(Runtime *runtime)
{
    runtime_unload(runtime);
    if (runtime->env)
        runtime->ort.ReleaseEnv(runtime->env);
    free(runtime);
}

static bool add_provider(Runtime *runtime, const ProviderNames *names, Error *err)
{
    if (names->appended)
        return CALL(SessionOptionsAppendExecutionProvider, runtime->options, names->appended, NULL,
                    NULL, 0);
    void *cuda;
    if (!CALL(CreateCUDAProviderOptions, &cuda))
        return false;
    bool ok = CALL(SessionOptionsAppendExecutionProvider_CUDA_V2, runtime->options, cuda);
    runtime->ort.ReleaseCUDAProviderOptions(cuda);
    return ok;
}

/* The runtime then transposes and casts weights in every call, and its arena would keep room for
 * all of those copies. */
static bool turn_optimizer_off(Runtime *runtime, Error *err)
{
    return CALL(SetSessionGraphOptimizationLevel, runtime->options, NO_OPTIMIZATION) &&
           CALL(DisableMemPattern, runtime->options) && CALL(DisableCpuMemArena, runtime->options);
}

static bool create_options(Runtime *runtime, bool optimizes, Error *err)
{
    return CALL(CreateSessionOptions, &runtime->options) &&
           CALL(SetSessionLogSeverityLevel, runtime->options, LOG_FATAL) &&
           CALL(SetIntraOpNumThreads, runtime->options, runtime->threads) &&
           (optimizes || turn_optimizer_off(runtime, err)) &&
           (!runtime->add_operators ||
            succeeds(runtime, runtime->add_operators(runtime->options, runtime->entry), err));
}

LoadOutcome runtime_load(Runtime *runtime, const char *path, SessionSettings settings, Error *err)
{
    runtime_unload(runtime);
    if (!create_options(runtime, settings.optimizes, err))
        return NOT_LOADED;
    if (settings.provider && !add_provider(runtime, names_of(settings.provider), err))
        return NO_PROVIDER;
    Arena arena = {0};
    void *status = runtime->ort.CreateSession(runtime->env, path_for_system(&arena, path),
                                              runtime->options, &runtime->session);
    arena_free(&arena);
    bool lacks_kernel = status && runtime->ort.GetErrorCode(status) == NOT_IMPLEMENTED;
    if (succeeds(runtime, status, err))
        return LOADED;
    return lacks_kernel ? NO_KERNEL : NOT_LOADED;
}

static bool describe(Runtime *runtime, Blob *blob, Error *err)
{
    void *info = NULL;
    size_t rank = 0;
    int dtype = NO_DTYPE;
    bool ok = CALL(GetTensorTypeAndShape, blob->handle, &info) &&
              CALL(GetTensorElementType, info, &dtype) && CALL(GetDimensionsCount, info, &rank) &&
              (rank <= MAX_RANK || fail(err, "an output has more than %d axes", MAX_RANK)) &&
              CALL(GetDimensions, info, blob->dims, rank) &&
              CALL(GetTensorMutableData, blob->handle, &blob->data);
    if (info)
        runtime->ort.ReleaseTensorTypeAndShapeInfo(info);
    blob->dtype = (Dtype)dtype;
    blob->rank = ok ? (int)rank : 0;
    blob->count = count_elements(blob->rank, blob->dims);
    return ok;
}

bool runtime_run(Runtime *runtime, Strings input_names, const Blob *inputs, Strings output_names,
                 Blob *outputs, Error *err)
{
    Arena arena = {0};
    const void **in = NEW(&arena, const void *, input_names.count);
    void **out = NEW(&arena, void *, output_names.count);
    for (size_t i = 0; i < input_names.count; i++)
        in[i] = inputs[i].handle;
    bool ok = CALL(Run, runtime->session, NULL, input_names.at, in, input_names.count,
                   output_names.at, output_names.count, out);
    for (size_t i = 0; i < output_names.count; i++) {
        outputs[i] = (Blob){.handle = out[i]};
        ok = ok && describe(runtime, &outputs[i], err);
    }
    arena_free(&arena);
    return ok;
}

bool blob_create(Runtime *runtime, Blob *blob, Error *err)
{
    blob->count = count_elements(blob->rank, blob->dims);
    if (blob->count < 0 || blob->count > LARGEST_BLOB)
        return fail(err, "an input would have more than 2^30 elements");
    if (!CALL(CreateTensorAsOrtValue, runtime->allocator, blob->dims, (size_t)blob->rank,
              (int)blob->dtype, &blob->handle) ||
        !CALL(GetTensorMutableData, blob->handle, &blob->data))
        return false;
    if (blob->count)
        memset(blob->data, 0, ((size_t)blob->count * dtype_bits(blob->dtype) + 7) / 8);
    return true;
}

void blobs_free(Runtime *runtime, Blob *blobs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (blobs[i].handle)
            runtime->ort.ReleaseValue(blobs[i].handle);
        blobs[i] = (Blob){0};
    }
}

double blob_get(const Blob *blob, int64_t index)
{
    Number number = number_load(blob->dtype, blob->data, (size_t)index);
    return dtype_is_float(blob->dtype) ? number.f : (double)number.i;
}

void blob_set(Blob *blob, int64_t index, double number)
{
    number_store(blob->dtype, blob->data, (size_t)index,
                 dtype_is_float(blob->dtype) ? (Number){.f = number}
                                             : (Number){.i = (int64_t)number});
}

void blob_floats(const Blob *blob, int64_t first, int64_t count, float *out)
{
    if (blob->dtype != F64) {
        const char *from = (const char *)blob->data + first * (int64_t)dtype_bits(blob->dtype) / 8;
        widen(out, from, blob->dtype, (size_t)count);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        out[i] = (float)blob_get(blob, first + i);
}
