/* The linear-attention pass: one token's step of the gated delta rule becomes LinearAttention. For
 * each head, with a state of [key size, value size]:
 *
 *     decayed = state * exp(decay)
 *     present = decayed + outer(k, beta * (v - k @ decayed))
 *     result  = q @ present
 *
 * Exporters spell each of those products as a Mul, and for the two @ a ReduceSum. */
#include "passes/passes.h"

#include "engine/build.h"
#include "model/casts.h"
#include "model/flow.h"
#include "shapes/infer.h"

enum { BATCH, HEADS, KEYS, VALUES, RANK }; /* the axes of a state */

typedef struct Step {
    Value *q, *k, *v, *decay, *beta, *state, *decayed, *present;
    Dim decays; /* of one sequence */
} Step;

/* Shape inference may not know that the batch sizes are one. The kernel refuses any that differ. */
static bool has_batch_shape(const Value *value, int rank, const Dim *dims)
{
    return value->type.rank == rank && dims_equal(value->type.dims + 1, dims + 1, rank - 1) &&
           dim_is(value->type.dims[BATCH], 1) == dim_is(dims[BATCH], 1);
}

static bool has_shape_of(const Value *value, const Value *other)
{
    return other->type.rank > 0 && has_batch_shape(value, other->type.rank, other->type.dims);
}

/* Whether a value has the state's sizes on `axes`, and 1 on the others. */
static bool spans(const Value *value, const Value *state, unsigned axes)
{
    Dim dims[RANK];
    for (int axis = 0; axis < RANK; axis++)
        dims[axis] = axis <= HEADS || has_axis(axes, axis) ? state->type.dims[axis] : dim_of(1);
    return has_batch_shape(value, RANK, dims);
}

static bool has_state_shape(const Value *value)
{
    return value->type.rank == RANK && dim_is_number(value->type.dims[HEADS]) &&
           dim_is_number(value->type.dims[KEYS]) && dim_is_number(value->type.dims[VALUES]) &&
           !dim_is(value->type.dims[KEYS], 1) && !dim_is(value->type.dims[VALUES], 1);
}

/* vector @ matrix, which is [batch, heads, value size]. Returns the matrix, or NULL. */
static Value *read_product(Value *y, Value **vector)
{
    const Node *sum = made_by(before_casts(y), OP_ReduceSum);
    const Node *mul = sum ? made_by(before_casts(input(sum, 0)), OP_Mul) : NULL;
    unsigned axes;
    if (!mul || y->type.rank != RANK - 1 || !reduced_axes((Call){.node = sum}, &axes) ||
        axes != axis_bit(KEYS))
        return NULL;
    for (int side = 0; side < 2; side++) {
        Value *matrix = before_casts(input(mul, side));
        *vector = input(mul, 1 - side);
        if (has_state_shape(matrix) && spans(*vector, matrix, axis_bit(KEYS)))
            return matrix;
    }
    return NULL;
}

/* beta * (v - k @ decayed) */
static bool read_correction(Value *correction, Step *step)
{
    const Node *mul = made_by(uncast(correction), OP_Mul);
    const Dim *dims = step->decayed->type.dims;
    for (int side = 0; mul && side < 2; side++) {
        const Node *sub = made_by(before_casts(input(mul, side)), OP_Sub);
        Value *k;
        if (!sub || read_product(input(sub, 1), &k) != step->decayed ||
            uncast(k) != uncast(step->k))
            continue;
        step->v = input(sub, 0);
        step->beta = input(mul, 1 - side);
        return has_shape_of(step->v, input(sub, 1)) &&
               has_batch_shape(step->beta, RANK - 1, (Dim[]){dims[BATCH], dims[HEADS], dim_of(1)});
    }
    return false;
}

static bool read_update(Value *update, Step *step)
{
    const Node *mul = made_by(before_casts(update), OP_Mul);
    for (int side = 0; mul && side < 2; side++) {
        step->k = input(mul, side);
        if (spans(step->k, step->decayed, axis_bit(KEYS)) &&
            spans(input(mul, 1 - side), step->decayed, axis_bit(VALUES)) &&
            read_correction(input(mul, 1 - side), step))
            return true;
    }
    return false;
}

/* The decay is one for each head, or one for each of its keys' channels. */
static bool read_decay(Step *step)
{
    const Node *mul = made_by(step->decayed, OP_Mul);
    for (int side = 0; mul && side < 2; side++) {
        Value *factor = input(mul, 1 - side);
        const Node *exp = made_by(uncast(factor), OP_Exp);
        step->state = input(mul, side);
        if (exp && has_shape_of(step->state, step->decayed) &&
            (spans(factor, step->state, 0) || spans(factor, step->state, axis_bit(KEYS)))) {
            step->decay = input(exp, 0);
            step->decays = dims_product(factor->type.dims + 1, RANK - 1);
            return true;
        }
    }
    return false;
}

static bool read_step(Value *result, Step *step)
{
    step->present = read_product(result, &step->q);
    const Node *add = made_by(step->present, OP_Add);
    for (int side = 0; add && side < 2; side++) {
        step->decayed = before_casts(input(add, side));
        if (has_shape_of(step->decayed, step->present) && read_update(input(add, 1 - side), step) &&
            read_decay(step))
            return true;
    }
    return false;
}

/* Whether a node only adds, drops or moves axes of size 1. */
static bool keeps_order(const Node *node)
{
    const Type *type = &input(node, 0)->type;
    int64_t perm[MAX_RANK], last = -1;
    if (node->op == OP_Gather) {
        int axis = axis_of((Call){.node = node}, 0);
        return axis >= 0 && dim_is(type->dims[axis], 1) && dim_is(element_count(input(node, 1)), 1);
    }
    if (node->op != OP_Transpose || !perm_of((Call){.node = node}, perm))
        return op_is(node->op, RESHAPES);
    for (int i = 0; i < type->rank; i++) {
        if (dim_is(type->dims[perm[i]], 1))
            continue;
        if (perm[i] < last)
            return false;
        last = perm[i];
    }
    return true;
}

/* As [batch, 1, all heads' channels]. */
static Value *emit_packed(Rewriter *rw, const Step *step, Value *x)
{
    Dim width = x == step->decay ? step->decays : dims_product(x->type.dims + 1, x->type.rank - 1);
    while (x->producer && x->producer->op != OP_UNKNOWN && x->producer->input_count &&
           keeps_order(x->producer))
        x = input(x->producer, 0);
    return emit_cast(rw, emit_reshape(rw, x, DIMS(dim_of(-1), dim_of(1), width)),
                     step->present->type.dtype);
}

static bool fuse_step(Rewriter *rw)
{
    Step step = {0};
    if (rw->root->op == OP_LinearAttention)
        return already_done(rw);
    Value *result = output(rw->root, 0);
    if (rw->root->op != OP_ReduceSum || !read_step(result, &step))
        return false;
    if (depends_on(step.q, step.present))
        return decline(rw, "its query is computed from its next state");
    Dtype dtype = step.present->type.dtype;
    const Dim *dims = step.state->type.dims;
    if (!supports(rw, CAN_LINEAR_ATTENTION, dtype))
        return false;
    Value *q = emit_packed(rw, &step, step.q), *k = emit_packed(rw, &step, step.k);
    Value *v = emit_packed(rw, &step, step.v), *state = emit_cast(rw, step.state, dtype);
    Value *decay = emit_packed(rw, &step, step.decay), *beta = emit_packed(rw, &step, step.beta);
    int64_t heads = dims[HEADS].constant;
    const Node *fused = emit_node(rw, OP_LinearAttention, IN(q, k, v, state, decay, beta),
                                  ATTRS(INT(q_num_heads, heads), INT(kv_num_heads, heads),
                                        FLOAT(scale, 1), TEXT(update_rule, "gated_delta")),
                                  FIRST_OUTPUTS(2));
    Value *y = emit_reshape(rw, output(fused, 0), DIMS(dim_of(-1), dims[HEADS], dims[VALUES]));
    y = emit_cast(rw, y, result->type.dtype);
    replace(step.present, output(fused, 1));
    return replace(result, y);
}

bool fuse_linear_attentions(Rewriter *rw)
{
    apply_rule(rw, fuse_step);
    return true;
}
