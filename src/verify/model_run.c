#include "verify/model_run.h"

#include "base/buffer.h"

#include <inttypes.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

Strings required_inputs(const ModelRun *run, Values *values)
{
    Strings names = {0};
    *values = (Values){0};
    EACH (value, run->model->graph->inputs) {
        if (!(*value)->tensor) {
            PUSH(run->arena, &names, (*value)->name);
            PUSH(run->arena, values, *value);
        }
    }
    return names;
}

Strings output_names(const ModelRun *run)
{
    Strings names = {0};
    EACH (out, run->model->graph->outputs)
        PUSH(run->arena, &names, (*out)->use.value->name);
    return names;
}

const InputSpec *spec_of(const ModelRun *run, const Value *input)
{
    return map_get_name(&run->input_plan->specs, input->name);
}

double seeded(const char *name, int64_t index)
{
    return (double)(XXH3_64bits_withSeed(name, strlen(name), (uint64_t)index) >> 11) * 0x1p-53;
}

/* Indices stay within their table. Other integers are masks, lengths or counts, for which 1 is
 * safe. A short vector of floats is a setting, so it stays near 1. */
static double seeded_element(const Value *input, const InputSpec *spec, const Blob *blob,
                             int64_t index)
{
    double random = seeded(input->name, index);
    if (dtype_is_float(blob->dtype))
        return blob->rank <= 1 && blob->count <= 4 ? 0.5 + random : 2 * random - 1;
    return spec->limit > 0 && spec->role != MASK_INPUT ? random * (double)spec->limit : 1;
}

bool seed_input(ModelRun *run, const Value *input, int64_t batch, int64_t length, Blob *blob)
{
    const Declaration *declared = input->as_input;
    if (!dtype_is_number(declared->dtype) || declared->rank == UNKNOWN_RANK ||
        declared->rank > MAX_RANK)
        return fail(run->err, "input '%s' is not a tensor of numbers with a declared rank",
                    input->name);
    *blob = (Blob){.dtype = declared->dtype, .rank = declared->rank};
    for (int axis = 0; axis < blob->rank; axis++) {
        int64_t free_size = axis == 0 ? batch : length;
        blob->dims[axis] = declared->dims[axis].size >= 0 ? declared->dims[axis].size : free_size;
    }
    if (!blob_create(run->runtime, blob, run->err))
        return false;
    const InputSpec *spec = spec_of(run, input);
    for (int64_t i = 0; i < blob->count; i++)
        blob_set(blob, i, seeded_element(input, spec, blob, i));
    return true;
}

bool add_sample(ModelRun *run, const char *key, const Blob *blob, int64_t first, int64_t count)
{
    if (!dtype_is_number(blob->dtype))
        return fail(run->err, "%s is %s, which cannot be compared", key, dtype_name(blob->dtype));
    double *numbers = NEW(run->arena, double, (size_t)count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = blob_get(blob, first + i);
    PUSH(run->arena, &run->samples,
         (Sample){.key = key,
                  .count = count,
                  .is_exact = !dtype_is_float(blob->dtype),
                  .numbers = numbers});
    return true;
}

bool call_once(ModelRun *run, int64_t batch, int64_t length)
{
    Values inputs;
    Strings names = required_inputs(run, &inputs), results = output_names(run);
    Blob *in = NEW(run->arena, Blob, names.count), *out = NEW(run->arena, Blob, results.count);
    bool ok = true;
    for (size_t i = 0; ok && i < names.count; i++)
        ok = seed_input(run, inputs.at[i], batch, length, &in[i]);
    ok = ok && runtime_run(run->runtime, names, in, results, out, run->err);
    for (size_t i = 0; ok && i < results.count; i++) {
        Buffer key = {0};
        buffer_printf(&key, "output '%s' of shape [", results.at[i]);
        for (int axis = 0; axis < out[i].rank; axis++)
            buffer_printf(&key, "%s%" PRId64, axis ? "," : "", out[i].dims[axis]);
        buffer_printf(&key, "]");
        ok = add_sample(run, buffer_finish(&key, run->arena), &out[i], 0, out[i].count);
    }
    blobs_free(run->runtime, in, names.count);
    blobs_free(run->runtime, out, results.count);
    return ok;
}
