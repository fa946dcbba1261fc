#include "eval/evaluate.h"

#include "shapes/rules.h"

#include <math.h>
#include <stdlib.h>

bool only_moves(Op op)
{
    switch (op) {
    case OP_Concat:
    case OP_Expand:
    case OP_Gather:
    case OP_Slice:
    case OP_Split:
    case OP_Tile:
    case OP_Transpose: return true;
    default: return op_is(op, RESHAPES);
    }
}

static bool is_movement(Op op)
{
    switch (op) {
    case OP_GatherElements:
    case OP_GatherND:
    case OP_Pad:
    case OP_ScatterND:
    case OP_Trilu: return true;
    default: return only_moves(op);
    }
}

bool can_evaluate(Op op)
{
    switch (op) {
    case OP_Abs:
    case OP_Cast:
    case OP_CastLike:
    case OP_Ceil:
    case OP_Clip:
    case OP_ConstantOfShape:
    case OP_Cos:
    case OP_CumSum:
    case OP_Exp:
    case OP_Floor:
    case OP_IsNaN:
    case OP_Log:
    case OP_MatMul:
    case OP_Neg:
    case OP_NonZero:
    case OP_Not:
    case OP_Range:
    case OP_Reciprocal:
    case OP_Relu:
    case OP_Sin:
    case OP_Sqrt:
    case OP_Tanh: return true;
    default: return is_movement(op) || op_is(op, BROADCASTS | READS_SHAPE_ONLY | REDUCES);
    }
}

/* An array as the shape rules see it. */
typedef struct Typed {
    Type type;
    Dim dims[MAX_RANK], elements[MAX_TRACKED];
} Typed;

static const Type *type_of(const Array *array, Typed *typed)
{
    bool is_tracked = dtype_is_index(array->dtype) && array->rank <= 1 &&
                      array->count <= MAX_TRACKED && array->at;
    typed->type = (Type){.dtype = array->dtype,
                         .rank = array->rank,
                         .dims = typed->dims,
                         .elements = is_tracked ? typed->elements : NULL};
    for (int i = 0; i < array->rank; i++)
        typed->dims[i] = dim_of(array->dims[i]);
    for (int64_t i = 0; is_tracked && i < array->count; i++)
        typed->elements[i] = dim_of(array->at[i].i);
    return &typed->type;
}

/* Two lengths depend on elements that the shape rules do not track. */
static Dim count_nonzero(const Array *x)
{
    int64_t count = 0;
    for (int64_t i = 0; i < x->count; i++)
        count += array_real(x, i) != 0;
    return dim_of(count);
}

/* Unknown unless it is the same whether limit - start is taken in doubles or in its own type. */
static Dim range_length(const Array *const *in)
{
    for (int i = 0; i < 3; i++)
        if (!in[i] || in[i]->count != 1 || in[i]->dtype != in[0]->dtype ||
            (!dtype_is_float(in[i]->dtype) && !fits_double(in[i]->at[0].i)))
            return dim_unknown();
    Dtype dtype = in[0]->dtype;
    double span = array_real(in[1], 0) - array_real(in[0], 0), delta = array_real(in[2], 0);
    double own_span = dtype_is_float(dtype)
                          ? number_fit(running_dtype(dtype), (Number){.f = span}).f
                          : (double)number_fit(dtype, (Number){.i = (int64_t)span}).i;
    double length = ceil(span / delta);
    if (!isfinite(length) || length != ceil(own_span / delta))
        return dim_unknown();
    return dim_of((int64_t)fmin(fmax(length, 0), 0x1p40));
}

static bool has_known_attributes(const Node *node)
{
    /* Some kernels take a 2 for true, and some for false. */
    static const char *const flags[] = {
        "allowzero", "exclusive", "fmod", "keepdims", "noop_with_empty_axes", "reverse", "upper"};
    for (size_t i = 0; i < COUNT(flags); i++) {
        int64_t flag = attr_int(node, flags[i], 0);
        if (flag != 0 && flag != 1)
            return false;
    }
    switch (node->op) {
    case OP_Mod: return true;
    case OP_Range: return attr_int(node, "stash_type", F32) == F32;
    /* Before opset 11 its bounds were attributes. */
    case OP_Clip: return node->attrs.count == 0;
    /* Before opset 7, `broadcast` and `axis` aligned the operands in another way. */
    default: return !op_is(node->op, BROADCASTS) || node->attrs.count == 0;
    }
}

static Outcome run_step(const Step *step, int64_t limit)
{
    Op op = step->call.node->op;
    if (!has_known_attributes(step->call.node))
        return INVALID;
    Shape shape = result_shape(step->call, step->result, false);
    if (op == OP_Range)
        shape.dims[0] = range_length(step->in);
    if (op == OP_NonZero)
        shape.dims[1] = count_nonzero(step->in[0]);
    if (!dtype_is_number(shape.dtype) ||
        !array_of_shape(step->out,
                        &(Type){.dtype = shape.dtype, .rank = shape.rank, .dims = shape.dims},
                        (const int64_t[ROLE_COUNT]){0}))
        return INVALID;
    if (array_allocate(step->out, limit) != EVALUATED)
        return TOO_LARGE;
    if (is_movement(op) ? evaluate_movement(step) : evaluate_arithmetic(step))
        return EVALUATED;
    array_free(step->out);
    return INVALID;
}

Outcome evaluate(const Node *node, const Array *const *in, int result, int64_t limit, Array *out)
{
    size_t count = (size_t)node->input_count;
    Typed *typed = reallocate(NULL, count, sizeof *typed);
    const Type **types = reallocate(NULL, count, sizeof(const Type *));
    for (size_t i = 0; i < count; i++)
        types[i] = in[i] ? type_of(in[i], &typed[i]) : NULL;
    out->at = NULL;
    Outcome outcome = run_step(
        &(Step){.call = {.node = node, .types = types}, .in = in, .result = result, .out = out},
        limit);
    free(types);
    free(typed);
    return outcome;
}
