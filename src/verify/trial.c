#include "verify/trial.h"

#include "base/buffer.h"

#include <inttypes.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

Strings required_inputs(const Trial *trial, Values *values)
{
    Strings names = {0};
    *values = (Values){0};
    EACH (value, trial->model->graph->inputs) {
        if (!(*value)->tensor) {
            PUSH(trial->arena, &names, (*value)->name);
            PUSH(trial->arena, values, *value);
        }
    }
    return names;
}

Strings output_names(const Trial *trial)
{
    Strings names = {0};
    EACH (out, trial->model->graph->outputs)
        PUSH(trial->arena, &names, (*out)->use.value->name);
    return names;
}

const Purpose *purpose_of(const Trial *trial, const Value *input)
{
    return map_get_name(&trial->calling->roles, input->name);
}

double seeded(const char *name, int64_t index)
{
    return (double)(XXH3_64bits_withSeed(name, strlen(name), (uint64_t)index) >> 11) * 0x1p-53;
}

/* Indices stay within their table. Other integers are masks, lengths or counts, for which 1 is
 * safe. A short vector of floats is a setting, so it stays near 1. */
static double seeded_element(const Value *input, const Purpose *purpose, const Blob *blob,
                             int64_t index)
{
    double random = seeded(input->name, index);
    if (dtype_is_float(blob->dtype))
        return blob->rank <= 1 && blob->count <= 4 ? 0.5 + random : 2 * random - 1;
    return purpose->limit > 0 && purpose->kind != FOR_MASK ? random * (double)purpose->limit : 1;
}

bool seed_input(Trial *trial, const Value *input, int64_t batch, int64_t length, Blob *blob)
{
    const Declaration *declared = input->as_input;
    if (!dtype_is_number(declared->dtype) || declared->rank == UNKNOWN_RANK ||
        declared->rank > MAX_RANK)
        return fail(trial->err, "input '%s' is not a tensor of numbers with a declared rank",
                    input->name);
    *blob = (Blob){.dtype = declared->dtype, .rank = declared->rank};
    for (int axis = 0; axis < blob->rank; axis++)
        blob->dims[axis] = declared->dims[axis].size >= 0 ? declared->dims[axis].size
                           : axis                         ? length
                                                          : batch;
    if (!blob_create(trial->runtime, blob, trial->err))
        return false;
    const Purpose *purpose = purpose_of(trial, input);
    for (int64_t i = 0; i < blob->count; i++)
        blob_set(blob, i, seeded_element(input, purpose, blob, i));
    return true;
}

bool add_reading(Trial *trial, const char *key, const Blob *blob, int64_t first, int64_t count)
{
    if (!dtype_is_number(blob->dtype))
        return fail(trial->err, "%s is %s, which cannot be compared", key, dtype_name(blob->dtype));
    double *numbers = NEW(trial->arena, double, (size_t)count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = blob_get(blob, first + i);
    PUSH(trial->arena, &trial->readings,
         (Reading){.key = key,
                   .count = count,
                   .is_exact = !dtype_is_float(blob->dtype),
                   .numbers = numbers});
    return true;
}

bool call_once(Trial *trial, int64_t batch, int64_t length)
{
    Values inputs;
    Strings names = required_inputs(trial, &inputs), results = output_names(trial);
    Blob *in = NEW(trial->arena, Blob, names.count), *out = NEW(trial->arena, Blob, results.count);
    bool ok = true;
    for (size_t i = 0; ok && i < names.count; i++)
        ok = seed_input(trial, inputs.at[i], batch, length, &in[i]);
    ok = ok && runtime_run(trial->runtime, names, in, results, out, trial->err);
    for (size_t i = 0; ok && i < results.count; i++) {
        Buffer key = {0};
        buffer_printf(&key, "output '%s' of shape [", results.at[i]);
        for (int axis = 0; axis < out[i].rank; axis++)
            buffer_printf(&key, "%s%" PRId64, axis ? "," : "", out[i].dims[axis]);
        buffer_printf(&key, "]");
        ok = add_reading(trial, buffer_finish(&key, trial->arena), &out[i], 0, out[i].count);
    }
    blobs_free(trial->runtime, in, names.count);
    blobs_free(trial->runtime, out, results.count);
    return ok;
}
