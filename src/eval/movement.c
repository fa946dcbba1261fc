#include "eval/movement.h"

#include "base/text.h"
#include "shapes/rules.h"

#include <string.h>

static void copy(Number *to, const Number *from, int64_t count)
{
    memcpy(to, from, (size_t)count * sizeof *to);
}

/* The number of elements in one slice along an axis. */
static int64_t count_after(const Array *array, int axis)
{
    return count_elements(array->rank - axis - 1, array->dims + axis + 1);
}

/* Element `at` of the indices, counted from the start of an axis. False if it is out of range. */
static bool wrap_index(const Array *indices, int64_t at, int64_t size, int64_t *index)
{
    *index = indices->at[at].i;
    if (!dtype_is_index(indices->dtype) || *index < -size || *index >= size)
        return false;
    if (*index < 0)
        *index += size;
    return true;
}

static bool reshape(const Step *step)
{
    if (step->in[0]->count != step->out->count)
        return false;
    copy(step->out->at, step->in[0]->at, step->out->count);
    return true;
}

static bool expand(const Step *step)
{
    int64_t strides[MAX_RANK];
    if (!broadcast_strides(step->in[0], step->out, strides))
        return false;
    copy_strided(step->out, step->in[0]->at, strides);
    return true;
}

static bool transpose(const Step *step)
{
    const Array *x = step->in[0];
    int64_t perm[MAX_RANK], dense[MAX_RANK], strides[MAX_RANK];
    if (!perm_of(step->call, perm))
        return false;
    dense_strides(x, dense);
    for (int axis = 0; axis < x->rank; axis++)
        strides[axis] = dense[perm[axis]];
    copy_strided(step->out, x->at, strides);
    return true;
}

static bool slice(const Step *step)
{
    const Array *x = step->in[0];
    Slicing slicing;
    if (!slicing_of(step->call, &slicing))
        return false;
    /* The starts and steps of an empty slice may be anything, and overflow below. */
    if (step->out->count == 0)
        return true;
    int64_t strides[MAX_RANK], first = 0;
    dense_strides(x, strides);
    for (int axis = 0; axis < x->rank; axis++) {
        first += slicing.start[axis].constant * strides[axis];
        strides[axis] *= slicing.step[axis];
    }
    copy_strided(step->out, x->at + first, strides);
    return true;
}

static bool split(const Step *step)
{
    const Array *x = step->in[0];
    int axis = axis_of(step->call, 0);
    Dim start = dim_of(0);
    for (int earlier = 0; earlier < step->result; earlier++)
        start = dim_add(start, result_shape(step->call, earlier, false).dims[axis]);
    if (!dim_at_most(start, dim_of(x->dims[axis] - step->out->dims[axis])))
        return false;
    int64_t strides[MAX_RANK] = {0};
    dense_strides(x, strides);
    copy_strided(step->out, x->at + start.constant * strides[axis], strides);
    return true;
}

static bool concat(const Step *step)
{
    Array *out = step->out;
    int axis = axis_of(step->call, 0);
    /* With the axes before `axis` flattened into rows, each part fills a run of every row. */
    int64_t rows = count_elements(axis, out->dims), run_start = 0;
    for (int i = 0; i < step->call.node->input_count; i++) {
        const Array *part = step->in[i];
        for (int other = 0; other < out->rank; other++)
            if (other != axis && part->dims[other] != out->dims[other])
                return false;
        int64_t run = part->dims[axis] * count_after(out, axis);
        for (int64_t row = 0; run > 0 && row < rows; row++)
            copy(out->at + row * (out->count / rows) + run_start, part->at + row * run, run);
        run_start += run;
    }
    return true;
}

static bool gather(const Step *step)
{
    const Array *x = step->in[0], *indices = step->in[1];
    int axis = axis_of(step->call, 0);
    int64_t run = count_after(x, axis), index;
    for (int64_t at = 0; at * run < step->out->count; at++) {
        if (!wrap_index(indices, at % indices->count, x->dims[axis], &index))
            return false;
        int64_t row = at / indices->count; /* among the axes before `axis` */
        copy(step->out->at + at * run, x->at + (row * x->dims[axis] + index) * run, run);
    }
    return true;
}

static bool gather_elements(const Step *step)
{
    const Array *x = step->in[0], *indices = step->in[1];
    int axis = axis_of(step->call, 0);
    int64_t strides[MAX_RANK], index;
    if (axis < 0 || indices->rank != x->rank)
        return false;
    for (int other = 0; other < x->rank; other++)
        if (other != axis && indices->dims[other] > x->dims[other])
            return false;
    dense_strides(x, strides);
    strides[axis] = 0; /* along it, the index takes the place of the coordinate */
    for (int64_t i = 0; i < indices->count; i++) {
        if (!wrap_index(indices, i, x->dims[axis], &index))
            return false;
        step->out->at[i] =
            x->at[strided_offset(indices, strides, i) + index * count_after(x, axis)];
    }
    return true;
}

/* The indices of GatherND and ScatterND are tuples, each of which names a slice of operand 0. */
typedef struct IndexTuples {
    int64_t count, length;
    int64_t slice_size;
    int64_t strides[MAX_RANK]; /* of operand 0 */
} IndexTuples;

static bool read_index_tuples(const Step *step, IndexTuples *tuples)
{
    const Array *x = step->in[0], *indices = step->in[1];
    int64_t length = indices->rank > 0 ? indices->dims[indices->rank - 1] : 0;
    if (length < 1 || length > x->rank || attr_int(step->call.node, "batch_dims", 0) != 0 ||
        !equals(attr_string(step->call.node, "reduction", "none"), "none"))
        return false;
    *tuples = (IndexTuples){.count = indices->count / length,
                            .length = length,
                            .slice_size = count_after(x, (int)length - 1)};
    dense_strides(x, tuples->strides);
    return true;
}

/* Where a tuple's slice starts in operand 0. False if an index is out of range. */
static bool find_slice(const Step *step, const IndexTuples *tuples, int64_t tuple, int64_t *offset)
{
    *offset = 0;
    for (int axis = 0; axis < tuples->length; axis++) {
        int64_t index;
        if (!wrap_index(step->in[1], tuple * tuples->length + axis, step->in[0]->dims[axis],
                        &index))
            return false;
        *offset += index * tuples->strides[axis];
    }
    return true;
}

static bool gather_nd(const Step *step)
{
    IndexTuples tuples;
    if (!read_index_tuples(step, &tuples))
        return false;
    for (int64_t tuple = 0; tuple < tuples.count; tuple++) {
        int64_t offset;
        if (!find_slice(step, &tuples, tuple, &offset))
            return false;
        copy(step->out->at + tuple * tuples.slice_size, step->in[0]->at + offset,
             tuples.slice_size);
    }
    return true;
}

static bool scatter_nd(const Step *step)
{
    const Array *x = step->in[0], *updates = step->in[2];
    IndexTuples tuples;
    if (!read_index_tuples(step, &tuples))
        return false;
    bool has_slice_for_each = tuples.slice_size > 0
                                  ? updates->count / tuples.slice_size == tuples.count
                                  : updates->count == 0;
    if (!has_slice_for_each)
        return false;
    copy(step->out->at, x->at, x->count);
    for (int64_t tuple = 0; tuple < tuples.count; tuple++) {
        int64_t offset;
        if (!find_slice(step, &tuples, tuple, &offset))
            return false;
        copy(step->out->at + offset, updates->at + tuple * tuples.slice_size, tuples.slice_size);
    }
    return true;
}

static void coordinates_of(const Array *array, int64_t index, int64_t coordinates[MAX_RANK])
{
    for (int axis = array->rank - 1; axis >= 0; axis--) {
        coordinates[axis] = index % array->dims[axis];
        index /= array->dims[axis];
    }
}

/* Only without a reduction. */
static bool scatter_elements(const Step *step)
{
    const Array *x = step->in[0], *indices = step->in[1], *updates = step->in[2];
    int axis = axis_of(step->call, 0);
    if (axis < 0 || indices->rank != x->rank || !dtype_is_index(indices->dtype) ||
        updates->dtype != x->dtype || updates->rank != x->rank ||
        memcmp(updates->dims, indices->dims, (size_t)x->rank * sizeof *x->dims) != 0 ||
        !equals(attr_string(step->call.node, "reduction", "none"), "none"))
        return false;
    int64_t strides[MAX_RANK];
    dense_strides(x, strides);
    copy(step->out->at, x->at, x->count);
    for (int64_t i = 0; i < indices->count; i++) {
        int64_t offset = 0, coordinates[MAX_RANK] = {0}, index = indices->at[i].i;
        coordinates_of(indices, i, coordinates);
        coordinates[axis] = index < 0 ? index + x->dims[axis] : index;
        for (int each = 0; each < x->rank; each++) {
            if (coordinates[each] < 0 || coordinates[each] >= x->dims[each])
                return false;
            offset += coordinates[each] * strides[each];
        }
        step->out->at[offset] = updates->at[i];
    }
    return true;
}

static bool tile(const Step *step)
{
    const Array *x = step->in[0];
    Array *out = step->out;
    int64_t strides[MAX_RANK];
    dense_strides(x, strides);
    for (int64_t i = 0; i < out->count; i++) {
        int64_t offset = 0, coordinates[MAX_RANK] = {0};
        coordinates_of(out, i, coordinates);
        for (int axis = 0; axis < x->rank; axis++)
            offset += coordinates[axis] % x->dims[axis] * strides[axis];
        out->at[i] = x->at[offset];
    }
    return true;
}

/* Only with a constant, and not if that is an attribute, as it was before opset 11. */
static bool pad(const Step *step)
{
    const Node *node = step->call.node;
    const Array *x = step->in[0], *fill = optional_operand(step, PAD_VALUE);
    Array *out = step->out;
    Ints pads = {0};
    if (!int_list_of(step->call, "pads", PAD_PADS, &pads) || find_attr(node, "value", ATTR_FLOAT) ||
        !equals(attr_string(node, "mode", "constant"), "constant") || (fill && fill->count != 1))
        return false;
    Number padding = fill ? fill->at[0] : (Number){0};
    int64_t strides[MAX_RANK];
    dense_strides(x, strides);
    for (int64_t i = 0; i < out->count; i++) {
        int64_t offset = 0, coordinates[MAX_RANK] = {0};
        coordinates_of(out, i, coordinates);
        bool is_inside = true;
        for (int axis = 0; is_inside && axis < x->rank; axis++) {
            int64_t in_x;
            is_inside = !__builtin_sub_overflow(coordinates[axis], pads.at[axis], &in_x) &&
                        in_x >= 0 && in_x < x->dims[axis];
            if (is_inside)
                offset += in_x * strides[axis];
        }
        out->at[i] = is_inside ? x->at[offset] : padding;
    }
    return true;
}

static bool trilu(const Step *step)
{
    const Array *x = step->in[0], *shift = optional_operand(step, 1);
    if (x->rank < 2 || (shift && shift->count != 1))
        return false;
    int64_t rows = x->dims[x->rank - 2], columns = x->dims[x->rank - 1];
    int64_t k = shift ? shift->at[0].i : 0;
    bool upper = attr_int(step->call.node, "upper", 1);
    for (int64_t i = 0; i < x->count; i++) {
        int64_t row = i / columns % rows, column = i % columns;
        bool is_kept = upper ? column - row >= k : column - row <= k;
        step->out->at[i] = is_kept ? x->at[i] : (Number){0};
    }
    return true;
}

bool evaluate_movement(const Step *step)
{
    switch (step->call.node->op) {
    case OP_Concat: return concat(step);
    case OP_Expand: return expand(step);
    case OP_Gather: return gather(step);
    case OP_GatherElements: return gather_elements(step);
    case OP_GatherND: return gather_nd(step);
    case OP_Pad: return pad(step);
    case OP_ScatterElements: return scatter_elements(step);
    case OP_ScatterND: return scatter_nd(step);
    case OP_Slice: return slice(step);
    case OP_Split: return split(step);
    case OP_Tile: return tile(step);
    case OP_Transpose: return transpose(step);
    case OP_Trilu: return trilu(step);
    default: return reshape(step);
    }
}
