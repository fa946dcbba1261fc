/* The evaluator's operators that place elements without looking at them. */
#include "eval/evaluate.h"

#include "base/text.h"
#include "shapes/rules.h"

static void copy(Number *to, const Number *from, int64_t count)
{
    memcpy(to, from, (size_t)count * sizeof *to);
}

/* The number of elements in one slice along an axis. */
static int64_t count_after(const Array *array, int axis)
{
    return count_elements(array->rank - axis - 1, array->dims + axis + 1);
}

static bool wrap_index(const Array *indices, int64_t at, int64_t size, int64_t *index)
{
    *index = indices->at[at].i;
    if (!dtype_is_index(indices->dtype) || *index < -size || *index >= size)
        return false;
    *index += *index < 0 ? size : 0;
    return true;
}

static bool strided(const Step *step)
{
    const Array *x = step->in[0];
    int64_t dense[MAX_RANK] = {0}, strides[MAX_RANK], perm[MAX_RANK], first = 0;
    Slicing slicing;
    dense_strides(x, dense);
    dense_strides(x, strides);
    switch (step->call.node->op) {
    case OP_Expand:
        if (!broadcast_strides(x, step->out, strides))
            return false;
        break;
    case OP_Transpose:
        if (!perm_of(step->call, perm))
            return false;
        for (int axis = 0; axis < x->rank; axis++)
            strides[axis] = dense[perm[axis]];
        break;
    case OP_Slice:
        if (!slicing_of(step->call, &slicing))
            return false;
        for (int axis = 0; axis < x->rank && step->out->count; axis++) {
            first += slicing.start[axis].constant * dense[axis];
            strides[axis] *= slicing.step[axis];
        }
        break;
    default: {
        int axis = axis_of(step->call, 0);
        Dim start = dim_of(0);
        for (int i = 0; i < step->result; i++)
            start = dim_add(start, result_shape(step->call, i, false).dims[axis]);
        if (!dim_at_most(start, dim_of(x->dims[axis] - step->out->dims[axis])))
            return false;
        first = start.constant * dense[axis];
    }
    }
    copy_strided(step->out, x->at + first, strides);
    return true;
}

static bool concat(const Step *step)
{
    Array *out = step->out;
    int axis = axis_of(step->call, 0);
    int64_t outer = count_elements(axis, out->dims), at = 0;
    for (int i = 0; i < step->call.node->input_count; i++) {
        const Array *part = step->in[i];
        for (int other = 0; other < out->rank; other++)
            if (other != axis && part->dims[other] != out->dims[other])
                return false;
        int64_t run = part->dims[axis] * count_after(out, axis);
        for (int64_t row = 0; run && row < outer; row++)
            copy(out->at + row * (out->count / outer) + at, part->at + row * run, run);
        at += run;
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
        copy(step->out->at + at * run, x->at + (at / indices->count * x->dims[axis] + index) * run,
             run);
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
    strides[axis] = 0;
    for (int64_t i = 0; i < indices->count; i++) {
        if (!wrap_index(indices, i, x->dims[axis], &index))
            return false;
        step->out->at[i] =
            x->at[strided_offset(indices, strides, i) + index * count_after(x, axis)];
    }
    return true;
}

/* GatherND and ScatterND: each tuple of indices names a slice of x. */
static bool indexed_nd(const Step *step)
{
    const Array *x = step->in[0], *indices = step->in[1];
    bool scatters = step->call.node->op == OP_ScatterND;
    int64_t depth = indices->rank ? indices->dims[indices->rank - 1] : 0, strides[MAX_RANK], index;
    if (depth < 1 || depth > x->rank || attr_int(step->call.node, "batch_dims", 0) ||
        !equals(attr_string(step->call.node, "reduction", "none"), "none"))
        return false;
    int64_t tuples = indices->count / depth, run = count_after(x, (int)depth - 1);
    if (scatters && (run ? step->in[2]->count / run != tuples : step->in[2]->count != 0))
        return false;
    if (scatters)
        copy(step->out->at, x->at, x->count);
    dense_strides(x, strides);
    for (int64_t tuple = 0; tuple < tuples; tuple++) {
        int64_t offset = 0;
        for (int axis = 0; axis < depth; axis++) {
            if (!wrap_index(indices, tuple * depth + axis, x->dims[axis], &index))
                return false;
            offset += index * strides[axis];
        }
        if (scatters)
            copy(step->out->at + offset, step->in[2]->at + tuple * run, run);
        else
            copy(step->out->at + tuple * run, x->at + offset, run);
    }
    return true;
}

/* Tile and Pad: the input, shifted along each axis and then repeated or surrounded. */
static bool surround(const Step *step)
{
    const Node *node = step->call.node;
    const Array *x = step->in[0];
    const Array *fill = node->input_count > 2 ? step->in[2] : NULL;
    Ints pads = {0};
    if (node->op == OP_Pad &&
        (!list_of(step->call, "pads", 1, &pads) || find_attr(node, "value", ATTR_FLOAT) ||
         !equals(attr_string(node, "mode", "constant"), "constant") || (fill && fill->count != 1)))
        return false;
    int64_t strides[MAX_RANK];
    dense_strides(x, strides);
    for (int64_t i = 0; i < step->out->count; i++) {
        int64_t offset = 0, rest = i;
        for (int axis = x->rank - 1; axis >= 0 && offset >= 0; axis--) {
            int64_t at = rest % step->out->dims[axis];
            rest /= step->out->dims[axis];
            if (node->op == OP_Tile)
                at %= x->dims[axis];
            else if (__builtin_sub_overflow(at, pads.at[axis], &at))
                at = -1;
            offset = at < 0 || at >= x->dims[axis] ? -1 : offset + at * strides[axis];
        }
        step->out->at[i] = offset >= 0 ? x->at[offset] : fill ? fill->at[0] : (Number){0};
    }
    return true;
}

static bool triangle(const Step *step)
{
    const Array *x = step->in[0], *shift = step->call.node->input_count > 1 ? step->in[1] : NULL;
    if (x->rank < 2 || (shift && shift->count != 1))
        return false;
    int64_t columns = x->dims[x->rank - 1], k = shift ? shift->at[0].i : 0;
    bool upper = attr_int(step->call.node, "upper", 1);
    for (int64_t i = 0; i < x->count; i++) {
        int64_t diagonal = i % columns - i / columns % x->dims[x->rank - 2];
        step->out->at[i] = (upper ? diagonal >= k : diagonal <= k) ? x->at[i] : (Number){0};
    }
    return true;
}

bool evaluate_movement(const Step *step)
{
    switch (step->call.node->op) {
    case OP_Expand:
    case OP_Slice:
    case OP_Split:
    case OP_Transpose: return strided(step);
    case OP_Concat: return concat(step);
    case OP_Gather: return gather(step);
    case OP_GatherElements: return gather_elements(step);
    case OP_GatherND:
    case OP_ScatterND: return indexed_nd(step);
    case OP_Pad:
    case OP_Tile: return surround(step);
    case OP_Trilu: return triangle(step);
    default:
        if (step->in[0]->count == step->out->count)
            copy(step->out->at, step->in[0]->at, step->out->count);
        return step->in[0]->count == step->out->count;
    }
}
