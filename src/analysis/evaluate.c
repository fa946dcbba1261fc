#include "analysis/evaluate.h"

#include "analysis/shape_rules.h"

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
    default: return is_movement(op) || op_is(op, BROADCASTS | MEASURES | REDUCES);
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
    typed->type =
        (Type){array->dtype, array->rank, typed->dims, is_tracked ? typed->elements : NULL};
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

static Dim range_length(const Array *const *in)
{
    if (in[0]->count != 1 || in[1]->count != 1 || in[2]->count != 1)
        return dim_unknown();
    double length = ceil((array_real(in[1], 0) - array_real(in[0], 0)) / array_real(in[2], 0));
    return isfinite(length) ? dim_of((int64_t)fmin(fmax(length, 0), 0x1p40)) : dim_unknown();
}

static Outcome run_step(const Step *step, int64_t limit)
{
    Op op = step->call.node->op;
    Shape shape = result_shape(step->call, step->result, false);
    if (op == OP_Range)
        shape.dims[0] = range_length(step->in);
    if (op == OP_NonZero)
        shape.dims[1] = count_nonzero(step->in[0]);
    if (!dtype_is_number(shape.dtype) ||
        !array_of_shape(step->out, &(Type){shape.dtype, shape.rank, shape.dims},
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
    Outcome outcome = run_step(&(Step){{node, types}, in, result, out}, limit);
    free(types);
    free(typed);
    return outcome;
}
