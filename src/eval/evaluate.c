/* The shape rules (shapes/rules.h) give the result's shape and type, so the evaluator and shape
 * inference cannot disagree. movement.c and arithmetic.c then fill in the elements. */
#include "eval/evaluate.h"

#include "eval/arithmetic.h"
#include "eval/movement.h"
#include "eval/scalar.h"
#include "shapes/rules.h"

#include <math.h>
#include <stdlib.h>

/* Far beyond any limit on an array, and still safe to convert to an integer. */
#define LONGEST_RANGE 0x1p40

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

/* Also those that fill in elements, or take each by an index of its own. */
static bool is_movement(Op op)
{
    switch (op) {
    case OP_GatherElements:
    case OP_GatherND:
    case OP_Pad:
    case OP_ScatterElements:
    case OP_ScatterND:
    case OP_Trilu: return true;
    default: return only_moves(op);
    }
}

bool can_evaluate(Op op)
{
    switch (op) {
    case OP_Abs:
    case OP_Sign:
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
    case OP_OneHot:
    case OP_Range:
    case OP_Reciprocal:
    case OP_Relu:
    case OP_Sin:
    case OP_Sqrt:
    case OP_Tanh: return true;
    case OP_ReduceLogSumExp: return false;
    default: return is_movement(op) || op_is(op, BROADCASTS | READS_SHAPE_ONLY | REDUCES);
    }
}

/* An array as the shape rules see it, with room for what its Type points to. */
typedef struct ArrayType {
    Type type;
    Dim dims[MAX_RANK], elements[MAX_TRACKED];
} ArrayType;

static const Type *type_of(const Array *array, ArrayType *storage)
{
    bool is_tracked = dtype_is_index(array->dtype) && array->rank <= 1 &&
                      array->count <= MAX_TRACKED && array->at;
    storage->type = (Type){.dtype = array->dtype,
                           .rank = array->rank,
                           .dims = storage->dims,
                           .elements = is_tracked ? storage->elements : NULL};
    for (int i = 0; i < array->rank; i++)
        storage->dims[i] = dim_of(array->dims[i]);
    for (int64_t i = 0; is_tracked && i < array->count; i++)
        storage->elements[i] = dim_of(array->at[i].i);
    return &storage->type;
}

static Dim count_nonzero(const Array *x)
{
    int64_t count = 0;
    for (int64_t i = 0; i < x->count; i++)
        if (array_real(x, i) != 0)
            count++;
    return dim_of(count);
}

/* Unknown unless it is the same whether limit - start is taken in doubles or in its own type. */
static Dim range_length(const Array *const *in)
{
    for (int i = RANGE_START; i <= RANGE_DELTA; i++)
        if (!in[i] || in[i]->count != 1 || in[i]->dtype != in[RANGE_START]->dtype ||
            (!dtype_is_float(in[i]->dtype) && !fits_double(in[i]->at[0].i)))
            return dim_unknown();
    Dtype dtype = in[RANGE_START]->dtype;
    double span = array_real(in[RANGE_LIMIT], 0) - array_real(in[RANGE_START], 0);
    double rounded_span = dtype_is_float(dtype)
                              ? number_fit(accumulator_dtype(dtype), real_number(span)).f
                              : (double)number_fit(dtype, (Number){.i = (int64_t)span}).i;
    double delta = array_real(in[RANGE_DELTA], 0);
    double length = ceil(span / delta);
    if (!isfinite(length) || length != ceil(rounded_span / delta))
        return dim_unknown();
    return dim_of((int64_t)fmin(fmax(length, 0), LONGEST_RANGE));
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
    /* It broadcasts, but has the attribute `fmod`. */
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
    /* These two lengths depend on elements that the shape rules do not track. */
    if (op == OP_Range)
        shape.dims[0] = range_length(step->in);
    if (op == OP_NonZero)
        shape.dims[1] = count_nonzero(step->in[0]);
    static const int64_t no_sizes[ROLE_COUNT] = {0}; /* the shape has no symbols */
    Type type = {.dtype = shape.dtype, .rank = shape.rank, .dims = shape.dims};
    if (!dtype_is_number(shape.dtype) || !array_of_shape(step->out, &type, no_sizes))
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
    ArrayType *storage = reallocate(NULL, count, sizeof *storage);
    const Type **types = reallocate(NULL, count, sizeof(const Type *));
    for (size_t i = 0; i < count; i++)
        types[i] = in[i] ? type_of(in[i], &storage[i]) : NULL;
    out->at = NULL;
    Step step = {.call = {.node = node, .types = types}, .in = in, .result = result, .out = out};
    Outcome outcome = run_step(&step, limit);
    free(types);
    free(storage);
    return outcome;
}
