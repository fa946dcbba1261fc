#include "attention/rope_factor.h"

#include <stdlib.h>

Probe make_rope_probe(const RopeFactor *factor, ProbeSizes wanted)
{
    Probe probe = {.sizes = {[ROLE_BATCH] = wanted.batch,
                             [ROLE_SEQUENCE] = wanted.new_tokens,
                             [ROLE_PAST] = wanted.past}};
    for (SizeRole role = ROLE_BATCH; role < ROLE_COUNT; role++)
        if (factor->fixed_sizes[role] >= 0)
            probe.sizes[role] = factor->fixed_sizes[role];
    return probe;
}

/* How many indices from `first` on name consecutive rows of the table; 0 if it is out of range. */
static int64_t count_consecutive(const Tensor *table, const Array *indices, int64_t first)
{
    int64_t start = indices->at[first].i, count = 0;
    while (start >= 0 && first + count < indices->count && start + count < table->dims[0] &&
           indices->at[first + count].i == start + count)
        count++;
    return count;
}

/* Gather(table, indices), which reads only those rows of the table. */
static bool gather_rows(const Tensor *table, const Array *indices, Array *rows)
{
    *rows = (Array){.dtype = table->dtype, .rank = 2, .dims = {indices->count, table->dims[1]}};
    if (!dtype_is_index(indices->dtype) || array_allocate(rows, MAX_ARRAY) != EVALUATED)
        return false;
    Box box = tensor_box(table);
    size_t row_size = box.stride[0];
    char *bytes = reallocate(NULL, (size_t)indices->count, row_size);
    bool ok = true;
    for (int64_t i = 0; ok && i < indices->count; i += box.extent[0]) {
        Error ignored;
        box.start[0] = indices->at[i].i;
        box.extent[0] = count_consecutive(table, indices, i);
        ok = box.extent[0] > 0 && tensor_read(table, &box, bytes + (size_t)i * row_size, &ignored);
    }
    for (int64_t i = 0; ok && i < rows->count; i++)
        rows->at[i] = number_load(table->dtype, bytes, (size_t)i);
    free(bytes);
    return ok;
}

bool run_rope_factor(const RopeFactor *factor, const Probe *probe, Array *values)
{
    bool ok = run_program(factor->program, probe, values) == EVALUATED;
    if (ok && factor->stored) {
        Array indices = *values;
        ok = gather_rows(factor->stored, &indices, values);
        array_free(&indices);
    }
    int64_t per_row = probe->sizes[ROLE_SEQUENCE] * factor->width;
    if (ok && (values->count == per_row || values->count == per_row * probe->sizes[ROLE_BATCH]))
        return true;
    array_free(values);
    return false;
}

double rope_factor_at(const RopeFactor *factor, const Array *values, int64_t token, int64_t pair,
                      int member)
{
    int64_t index = token * factor->width + factor->columns[2 * pair + member];
    if (index >= values->count) /* one row stands for all */
        index %= values->count;
    return factor->sign * array_real(values, index);
}

bool compute_rope_rows(const RopeFactor *factor, int64_t first, int64_t count, double *out)
{
    int64_t done = 0;
    while (done < count) {
        ProbeSizes sizes = {.batch = 1, .new_tokens = MIN(count - done, ROWS_AT_A_TIME)};
        Probe probe = make_rope_probe(factor, sizes);
        /* The model may fix more new tokens than are wanted. Then the probe starts earlier, so as
         * not to run off the end of the table. */
        int64_t new_tokens = probe.sizes[ROLE_SEQUENCE];
        int64_t past = MAX(MIN(first + done, factor->length - new_tokens), 0);
        probe.sizes[ROLE_PAST] = past;

        Array values;
        if (!run_rope_factor(factor, &probe, &values))
            return false;
        for (int64_t token = first + done - past; token < new_tokens && done < count; token++) {
            for (int64_t pair = 0; pair < factor->pairs; pair++)
                out[done * factor->pairs + pair] = rope_factor_at(factor, &values, token, pair, 0);
            done++;
        }
        array_free(&values);
    }
    return true;
}
