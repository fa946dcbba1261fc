/* The operators of hybrid models' recurrent layers. */
#include "passes/lower/lowerings.h"

#include "base/text.h"
#include "engine/scan.h"

#include <math.h>

enum { TIME_AXIS = 2 }; /* of a convolution */

const char *lower_causal_conv(Rewriter *rw)
{
    const Node *node = rw->root;
    Value *x = input(node, 0), *weight = input(node, 1), *state = input(node, 3);
    const char *activation = attr_string(node, "activation", "none");
    bool has_silu = equals(activation, "silu") || equals(activation, "swish");
    if (attr_int(node, "ndim", 1) != 1 || weight->type.rank != 3 ||
        !dim_is_number(weight->type.dims[0]) || !dim_is_number(last_dim(weight)) ||
        last_dim(weight).constant < 2)
        return "it is no convolution over one axis with a kernel of known size";
    if (!has_silu && !equals(activation, "none"))
        return "its activation is not known";
    int64_t length = last_dim(weight).constant - 1;
    Value *joined = state ? emit(rw, OP_Concat, IN(state, x), ATTRS(INT(axis, TIME_AXIS)))
                          : APPLY(Pad, x, emit_ints(rw, INTS(0, 0, length, 0, 0, 0)));
    Value *y = emit(rw, OP_Conv, IN(joined, weight, input(node, 2)),
                    ATTRS(INT(group, weight->type.dims[0].constant)));
    if (has_silu)
        y = emit(rw, OP_QuickGelu, IN(y), ATTRS(FLOAT(alpha, 1)));
    Value *results[] = {
        y, is_used(output(node, 1)) ? emit_slice(rw, joined, TIME_AXIS, -length, INT64_MAX) : NULL};
    replace_results(rw->root, results, COUNT(results));
    return NULL;
}

const char *lower_gated_norm(Rewriter *rw)
{
    const Node *node = rw->root;
    Value *x = input(node, 0), *scale = input(node, 1), *gate = input(node, 2);
    const char *activation = attr_string(node, "activation", "silu");
    if (!dim_is_number(last_dim(scale)))
        return "the size of its scale is not known";
    Value *rows = dim_equal(last_dim(x), last_dim(scale))
                      ? x
                      : emit_reshape(rw, x, DIMS(dim_of(-1), last_dim(scale)));
    Value *normed = emit_rms_norm(rw, rows, scale, attr_float(node, "epsilon", 1e-5F));
    if (rows != x)
        normed = APPLY(Reshape, normed, APPLY(Shape, x));
    Value *factor = equals(activation, "sigmoid")
                        ? APPLY(Sigmoid, gate)
                        : emit(rw, OP_QuickGelu, IN(gate), ATTRS(FLOAT(alpha, 1)));
    replace(output(node, 0), APPLY(Mul, normed, factor));
    return NULL;
}

/* ---- LinearAttention ---- */

enum { QUERY, KEY, VALUE, STATE, DECAY, BETA, OPERANDS };

typedef struct Recurrence {
    int64_t heads, key_size, value_size;
    bool decays, corrects;
} Recurrence;

/* Each of a token's operands is [batch, heads, rows, columns]. */
static Value *emit_step(Rewriter *rw, Value **state, Values token, const void *context)
{
    const Recurrence *rule = context;
    Value *q = token.at[0], *k = token.at[1], *v = token.at[2];
    if (rule->decays)
        *state = APPLY(Mul, *state, APPLY(Exp, token.at[3]));
    if (rule->corrects)
        v = APPLY(Mul, APPLY(Sub, v, APPLY(MatMul, k, *state)), token.at[token.count - 1]);
    *state = APPLY(Add, *state, APPLY(Mul, emit_transpose(rw, k, INTS(0, 1, 3, 2)), v));
    return APPLY(MatMul, q, *state);
}

/* [batch, new, heads * rows * columns] as [batch, new, the state's heads, rows, columns], in f32. A
 * single head is left to be broadcast. */
static Value *emit_by_head(Rewriter *rw, const Recurrence *rule, Value *x, int64_t rows,
                           int64_t columns)
{
    int64_t heads = last_dim(x).constant / (rows * columns);
    x = emit_cast(rw, x, F32);
    if (heads > 1 && heads < rule->heads) {
        x = APPLY(Reshape, x, emit_ints(rw, INTS(0, 0, heads, 1, rows * columns)));
        x = APPLY(Expand, x, emit_ints(rw, INTS(1, 1, 1, rule->heads / heads, 1)));
        heads = rule->heads;
    }
    return APPLY(Reshape, x, emit_ints(rw, INTS(0, 0, heads, rows, columns)));
}

static int64_t width_of(const Value *x)
{
    return x && x->type.rank == 3 && dim_is_number(last_dim(x)) ? last_dim(x).constant : 0;
}

static bool divides(int64_t part, int64_t whole)
{
    return part > 0 && whole > 0 && whole % part == 0;
}

static const char *read_recurrence(const Node *node, Recurrence *rule)
{
    const char *name = attr_string(node, "update_rule", "gated_delta");
    int64_t queries = attr_int(node, "q_num_heads", 0), heads = attr_int(node, "kv_num_heads", 0);
    int64_t widths[OPERANDS];
    for (int i = 0; i < OPERANDS; i++)
        widths[i] = width_of(input(node, i));
    if (!divides(queries, widths[QUERY]) || !divides(heads, widths[VALUE]))
        return "the sizes of its heads are not known";
    *rule = (Recurrence){.heads = heads,
                         .key_size = widths[QUERY] / queries,
                         .value_size = widths[VALUE] / heads,
                         .decays = equals(name, "gated") || equals(name, "gated_delta"),
                         .corrects = equals(name, "delta") || equals(name, "gated_delta")};
    bool fits =
        (divides(heads, queries) || divides(queries, heads)) &&
        divides(rule->key_size, widths[KEY]) && divides(widths[KEY] / rule->key_size, heads) &&
        (!rule->decays || widths[DECAY] == heads || widths[DECAY] == heads * rule->key_size) &&
        (!rule->corrects || widths[BETA] == heads || widths[BETA] == 1) &&
        (rule->decays || rule->corrects || equals(name, "linear"));
    return fits ? NULL : "its operands do not fit its heads and its update_rule";
}

static Value *emit_first_state(Rewriter *rw, const Recurrence *rule)
{
    const Node *node = rw->root;
    if (input(node, STATE))
        return emit_cast(rw, input(node, STATE), F32);
    Value *batch = emit_slice(rw, APPLY(Shape, input(node, QUERY)), 0, 0, 1);
    Value *rest = emit_ints(rw, INTS(rule->heads, rule->key_size, rule->value_size));
    return APPLY(Expand, emit_scalar(rw, F32, 0),
                 emit(rw, OP_Concat, IN(batch, rest), ATTRS(INT(axis, 0))));
}

/* The kernels keep the state in f32 while they go through the tokens. */
const char *lower_linear_attention(Rewriter *rw)
{
    const Node *node = rw->root;
    Recurrence rule;
    const char *obstacle = read_recurrence(node, &rule);
    if (obstacle)
        return obstacle;
    int64_t group = MAX(attr_int(node, "q_num_heads", 0) / rule.heads, 1);
    Values tokens = {0};
    PUSH(rw->arena, &tokens, emit_by_head(rw, &rule, input(node, QUERY), group, rule.key_size));
    PUSH(rw->arena, &tokens, emit_by_head(rw, &rule, input(node, KEY), 1, rule.key_size));
    PUSH(rw->arena, &tokens, emit_by_head(rw, &rule, input(node, VALUE), 1, rule.value_size));
    if (rule.decays)
        PUSH(rw->arena, &tokens,
             emit_by_head(rw, &rule, input(node, DECAY), width_of(input(node, DECAY)) / rule.heads,
                          1));
    if (rule.corrects)
        PUSH(rw->arena, &tokens, emit_by_head(rw, &rule, input(node, BETA), 1, 1));
    Value *state = emit_first_state(rw, &rule);
    Value *y = emit_scan(rw, &state, tokens, emit_step, &rule);
    float scale = attr_float(node, "scale", 0);
    y = APPLY(Mul, y, emit_scalar(rw, F32, scale == 0 ? 1 / sqrt((double)rule.key_size) : scale));
    y = APPLY(Reshape, y, emit_ints(rw, INTS(0, 0, rule.heads * group * rule.value_size)));
    Dtype dtype = input(node, QUERY)->type.dtype;
    Dtype state_dtype = input(node, STATE) ? input(node, STATE)->type.dtype : dtype;
    Value *results[] = {emit_cast(rw, y, dtype), emit_cast(rw, state, state_dtype)};
    replace_results(rw->root, results, COUNT(results));
    return NULL;
}
