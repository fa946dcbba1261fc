/* The mha pass: attention that is still spelt out becomes MultiHeadAttention. Its masks stay in the
 * graph and become the operator's attention_bias, so the model takes the calls that it took. */
#include "passes/passes.h"

#include "attention/decoder.h"
#include "attention/plain_mask.h"
#include "attention/privacy.h"
#include "base/buffer.h"
#include "model/casts.h"
#include "passes/attention/absorb.h"
#include "passes/attention/mha_bias.h"
#include "shapes/infer.h"

enum { MOST_HEADS = 1024 }; /* on CUDA, a thread for each */

static const HeadAxis TOKEN_MAJOR[] = {OF_BATCH, OF_TOKENS, OF_HEADS, OF_CHANNELS};
static const HeadAxis HEAD_MAJOR[] = {OF_BATCH, OF_HEADS, OF_TOKENS, OF_CHANNELS};

typedef struct Operands {
    HeadView query, key, value;
    int64_t heads;
    Dtype dtype;
} Operands;

/* The operands are read anew, since earlier fusions may have replaced them. */
static Operands view_operands(const Attention *attention, int64_t heads)
{
    Operands operands = {.query = view_heads(input(attention->qk_matmul, 0), heads, false),
                         .key = view_heads(input(attention->qk_matmul, 1), heads, true),
                         .value = view_heads(input(attention->result_node, 1), heads, false),
                         .heads = heads};
    Dtype of_scores = operands.query.value->type.dtype,
          of_values = operands.value.value->type.dtype;
    operands.dtype = keeps_precision(of_scores, of_values) ? of_scores : F32;
    return operands;
}

/* Where the heads share an axis with the batch, any divisor of it would be right. This is the one
 * that the graph goes by. */
static Dim count_heads(const Attention *attention)
{
    Value *query = input(attention->qk_matmul, 0), *source = uncast(query);
    if (query->type.rank == HEAD_AXES)
        return query->type.dims[OF_HEADS];
    EACH (scores, attention->scores)
        if ((*scores)->type.rank == HEAD_AXES)
            return (*scores)->type.dims[OF_HEADS];
    bool is_split = source->type.rank == HEAD_AXES &&
                    dims_equal(source->type.dims + OF_TOKENS, query->type.dims + 1, 2);
    return is_split ? source->type.dims[OF_HEADS] : dim_of(1);
}

static bool has_head_axes(const Value *value)
{
    return value->type.rank == HEAD_AXES || value->type.rank == HEAD_AXES - 1;
}

/* MatMul would broadcast them. The operator does not, and refuses a size that turns out otherwise.
 */
static bool lines_up_with(const Value *operand, const Value *other, int64_t heads)
{
    const Type *type = &operand->type;
    return type->rank == other->type.rank &&
           dim_is(type->dims[0], 1) == dim_is(other->type.dims[0], 1) &&
           (type->rank < HEAD_AXES || !dim_is_number(type->dims[OF_HEADS]) ||
            dim_is(type->dims[OF_HEADS], heads));
}

/* Whether scores are still [batch, heads, queries, keys], with or without the first two merged. A
 * Reshape keeps the count of elements, so one of its sizes need not be known. */
static bool keeps_rows(const Value *scores, const Operands *operands)
{
    if (!has_head_axes(scores))
        return false;
    if (!op_is(scores->producer->op, RESHAPES))
        return true;
    int rank = scores->type.rank;
    const Dim *dims = scores->type.dims;
    Dim heads = dim_of(operands->heads), rows = operands->query.value->type.dims[0];
    if (operands->query.value->type.rank == HEAD_AXES)
        rows = dim_mul(rows, heads);
    const Dim actual[] = {dims_product(dims, rank - 2), dims[rank - 2], dims[rank - 1]};
    const Dim wanted[] = {rows, operands->query.sizes[OF_TOKENS], operands->key.sizes[OF_TOKENS]};
    int unknown = 0;
    for (size_t i = 0; i < COUNT(actual); i++)
        unknown += dim_equal(actual[i], wanted[i]) ? 0 : 1;
    return unknown <= 1 && (rank < HEAD_AXES || dim_equal(dims[OF_HEADS], heads));
}

static bool read_operands(Rewriter *rw, const Attention *attention, Operands *operands)
{
    const Node *first = attention->qk_matmul, *second = attention->result_node;
    for (int i = 0; i < 2; i++)
        if (!has_head_axes(input(first, i)) || !has_head_axes(input(second, i)))
            return decline(rw,
                           "its operands are not known to be [batch, heads, tokens, head size]");
    Dim heads = count_heads(attention);
    *operands = view_operands(attention, heads.constant);
    if (!dim_is_number(heads) || heads.constant < 1 || heads.constant > MOST_HEADS ||
        !dim_is_number(operands->query.sizes[OF_CHANNELS]) ||
        !dim_is_number(operands->value.sizes[OF_CHANNELS]))
        return decline(rw, "its head count and head sizes are not known");
    operands->key.sizes[OF_CHANNELS] = operands->query.sizes[OF_CHANNELS];
    if (!lines_up_with(input(first, 1), input(first, 0), heads.constant) ||
        !lines_up_with(input(second, 1), input(second, 0), heads.constant))
        return decline(rw, "its keys or values are shared among heads or rows by broadcasting");
    EACH (scores, attention->scores)
        if (!keeps_rows(*scores, operands))
            return decline(rw, "the attention scores '%s' are not [batch, heads, queries, keys]",
                           (*scores)->name);
    return true;
}

static bool can_fuse(Rewriter *rw, const Attention *attention, Operands *operands)
{
    Error why;
    if (attention->obstacle_to_biases)
        return decline(rw, "%s", attention->obstacle_to_biases);
    if (attention->softcap != 0 || attention->sinks)
        return decline(rw, "MultiHeadAttention has no %s", attention->sinks ? "sinks" : "softcap");
    if (!read_operands(rw, attention, operands) || !can_emit_mha_bias(rw, attention))
        return false;
    if (!check_softmax(attention, operands->dtype, rw->arena, &why))
        return decline(rw, "%s", why.message);
    return may_absorb(rw, attention, operands->dtype) && gains_from(rw, CAN_MHA, operands->dtype);
}

/* Takes the constant factors off the queries and keys. Returns the whole scale. */
static double gather_scale(Rewriter *rw, const Attention *attention)
{
    Scalings scalings = {.factor = attention->scale};
    for (int i = 0; i < 2; i++)
        find_scalings(input(attention->qk_matmul, i), attention->qk_matmul, rw->arena, &scalings);
    EACH (node, scalings.nodes)
        replace(output(*node, 0), scaled_operand(*node));
    return scalings.factor;
}

static bool is_single_head(HeadView view)
{
    return view.value->type.rank < HEAD_AXES && dim_is(view.sizes[OF_HEADS], 1);
}

static Value *emit_in_order(Rewriter *rw, HeadView view, const HeadAxis order[HEAD_AXES],
                            Dtype dtype)
{
    Value *x = view.value;
    if (order == TOKEN_MAJOR && is_single_head(view))
        return emit_cast(rw, has_order(view, HEAD_MAJOR) ? x : emit_transpose(rw, x, INTS(0, 2, 1)),
                         dtype);
    if (x->type.rank < HEAD_AXES)
        x = emit_heads_apart(rw, x, view.sizes[OF_HEADS].constant);
    int64_t perm[HEAD_AXES];
    for (int to = 0; to < HEAD_AXES; to++)
        for (int from = 0; from < HEAD_AXES; from++)
            if (view.order[from] == order[to])
                perm[to] = from;
    x = emit_transpose(rw, x, (Int64s){.at = perm, .count = HEAD_AXES});
    if (order == TOKEN_MAJOR)
        x = APPLY(
            Reshape, x,
            emit_ints(rw,
                      INTS(0, 0, dim_mul(view.sizes[OF_HEADS], view.sizes[OF_CHANNELS]).constant)));
    return emit_cast(rw, x, dtype);
}

/* The Concat by which a KV cache grows into these keys or values, if the operator can take its
 * place. */
static const Node *cache_update_behind(HeadView view, const Node *matmul, Dtype dtype)
{
    const Node *concat = made_by(view.value, OP_Concat);
    if (!concat || !has_order(view, HEAD_MAJOR) || view.value->type.dtype != dtype ||
        concat->graph != matmul->graph || concat->input_count != 2 ||
        input(concat, 1)->type.rank != HEAD_AXES || !is_graph_output(view.value) ||
        axis_of((Call){.node = concat}, 0) != KV_LENGTH_AXIS || !input(concat, 0)->as_input)
        return NULL;
    return concat;
}

static bool leads_to_any(const Value *source, Values values)
{
    EACH (value, values)
        if (depends_on(*value, source))
            return true;
    return false;
}

/* Every layer gets the same value for the same size, so that they share their bias. */
static Value *emit_token_count(Rewriter *rw, Map *known, HeadView view)
{
    Dim count = view.sizes[OF_TOKENS];
    if (dim_comes_from_inputs(count))
        return emit_sizes(rw, DIMS(count));
    Buffer key = {0};
    dim_append_key(&key, count);
    Value **slot = (Value **)map_slot(known, key.bytes, key.size);
    buffer_free(&key);
    int axis = view.value->type.rank - 1;
    for (int i = HEAD_AXES - 1; view.order[i] != OF_TOKENS; i--)
        axis--;
    if (!*slot || !encloses((*slot)->graph, rw->root->graph))
        *slot = APPLY(Gather, APPLY(Shape, view.value), emit_ints(rw, INTS(axis)));
    return *slot;
}

static bool has_size(const Value *value, Dim size)
{
    for (int axis = 0; value && axis < value->type.rank; axis++)
        if (dim_equal(value->type.dims[axis], size))
            return true;
    return false;
}

/* A size that the graph computes for a mask is a count of tokens. But the caller may pass a bias of
 * any shape, and the branches of an If may give different ones. */
static bool may_be_one(const Model *model, Dim size)
{
    EACH (value, model->graph->inputs)
        if ((*value)->type.rank > 2 && *value != model->interface.tokens && !state_of(*value) &&
            has_size(*value, size))
            return true;
    EACH_NODE (node, model->graph)
        for (int i = 0; node->op == OP_If && i < node->output_count; i++)
            if (has_size(output(node, i), size))
                return true;
    return dim_is(size, 1);
}

/* The operator broadcasts neither of the bias's last two axes. */
static Value *emit_full_bias(Rewriter *rw, Map *sizes, Value *bias, const Operands *operands)
{
    const HeadView views[] = {operands->query, operands->key};
    Values shape = {0};
    bool is_full = true;
    for (size_t i = 0; i < COUNT(views); i++) {
        bool may_be_broadcast = may_be_one(rw->model, bias->type.dims[2 + i]) &&
                                !dim_equal(bias->type.dims[2 + i], views[i].sizes[OF_TOKENS]);
        is_full &= !may_be_broadcast;
        PUSH(rw->arena, &shape,
             may_be_broadcast ? emit_token_count(rw, sizes, views[i]) : emit_ints(rw, INTS(1)));
    }
    return is_full ? bias : APPLY(Expand, bias, emit(rw, OP_Concat, shape, ATTRS(INT(axis, 0))));
}

/* From [batch, queries, heads * size] to the old result's layout. Clean-up cancels this against the
 * nodes that transpose it back. */
static Value *emit_result(Rewriter *rw, Value *y, const Operands *operands, Value *sees_a_key,
                          const Value *old)
{
    int64_t size = operands->value.sizes[OF_CHANNELS].constant;
    if (old->type.rank < HEAD_AXES && operands->heads == 1 && !sees_a_key)
        return emit_cast(rw, y, old->type.dtype);
    y = APPLY(Reshape, y, emit_ints(rw, INTS(0, 0, operands->heads, size)));
    y = emit_cast(rw, sees_a_key ? APPLY(Mul, y, sees_a_key) : y, old->type.dtype);
    y = emit_transpose(rw, y, INTS(0, 2, 1, 3));
    if (old->type.rank == HEAD_AXES)
        return y;
    return emit_on_axes(rw, OP_Squeeze, APPLY(Reshape, y, emit_ints(rw, INTS(-1, 1, 0, 0))),
                        INTS(1), NO_ATTRS);
}

static void replace_by_mha(Rewriter *rw, Map *sizes, const Attention *attention, int64_t heads,
                           PlainMask mask)
{
    double scale = gather_scale(rw, attention);
    Operands given = view_operands(attention, heads), operands = given;
    given.key.sizes[OF_CHANNELS] = given.query.sizes[OF_CHANNELS];
    operands.query = earliest_view(given.query);
    operands.key = earliest_view(given.key);
    operands.value = earliest_view(given.value);
    Dtype dtype = operands.dtype;

    rw->root = attention->result_node;
    MhaBias bias = mask == NOT_PLAIN ? emit_mha_bias(rw, attention, heads, dtype) : (MhaBias){0};
    Value *in[MHA_PAST_VALUE + 1] = {
        [MHA_QUERY] = emit_in_order(rw, operands.query, TOKEN_MAJOR, dtype),
        [MHA_ATTENTION_BIAS] = bias.bias ? emit_full_bias(rw, sizes, bias.bias, &operands) : NULL};

    /* Only keys and values of one size may stay split into heads, or have a past. */
    bool is_one_size = dim_equal(given.key.sizes[OF_CHANNELS], given.value.sizes[OF_CHANNELS]);
    const HeadView views[] = {operands.key, operands.value};
    const Node *updates[] = {cache_update_behind(operands.key, attention->qk_matmul, dtype),
                             cache_update_behind(operands.value, attention->result_node, dtype)};
    bool has_past = is_one_size && updates[0] && updates[1] && updates[0] != updates[1];
    for (int i = 0; has_past && i < 2; i++)
        has_past = !leads_to_any(
            views[i].value, IN(in[MHA_QUERY], in[MHA_ATTENTION_BIAS], input(updates[1 - i], 1)));
    bool stays_split =
        is_one_size && !has_past && mask != HIDES_LATER_TOKENS && !is_single_head(operands.key) &&
        (has_order(operands.key, HEAD_MAJOR) || has_order(operands.value, HEAD_MAJOR));
    for (int i = 0; i < 2; i++) {
        HeadView view = has_past ? view_heads(input(updates[i], 1), heads, false) : views[i];
        view.sizes[OF_CHANNELS] = views[i].sizes[OF_CHANNELS];
        in[MHA_KEY + i] =
            emit_in_order(rw, earliest_view(view), stays_split ? HEAD_MAJOR : TOKEN_MAJOR, dtype);
        in[MHA_PAST_KEY + i] = has_past ? input(updates[i], 0) : NULL;
    }
    Attrs attrs = ATTRS(INT(num_heads, heads), FLOAT(scale, scale));
    if (mask == HIDES_LATER_TOKENS)
        PUSH(rw->arena, &attrs, (Attr)INT(unidirectional, 1));
    const Node *mha = emit_node(rw, OP_MultiHeadAttention, (Values){.at = in, .count = COUNT(in)},
                                attrs, FIRST_OUTPUTS(has_past ? 3 : 1));
    Value *old = output(attention->result_node, 0);
    replace(old, emit_result(rw, output(mha, 0), &operands, bias.sees_a_key, old));
    for (int i = 0; has_past && i < 2; i++)
        replace(views[i].value, output(mha, 1 + i));
}

typedef struct MaskSurvey {
    Arena *arena;
    PlainMask *kinds; /* by the id of the Softmax */
} MaskSurvey;

/* On CUDA, any bias rules out the fastest kernel. */
static bool survey_masks(const Decoder *decoder, void *context)
{
    const MaskSurvey *survey = context;
    Map verdicts = {.arena = survey->arena};
    EACH (attention, decoder->attentions) {
        if (!attention->qk_matmul || attention->obstacle || !attention->masks.count ||
            !decoder->sizes || !has_head_axes(attention->query) || !has_head_axes(attention->key))
            continue;
        Dim heads = count_heads(attention), length = decoder->sizes[ROLE_SEQUENCE];
        Dim rows = dim_mul(dim_mul(decoder->sizes[ROLE_BATCH], heads), length);
        if (dim_is_number(heads) && heads.constant > 0 &&
            dim_equal(last_dim(attention->key), length) &&
            dim_equal(attention->query->type.dims[attention->query->type.rank - 2], length) &&
            dim_equal(element_count(input(attention->node, 0)), dim_mul(rows, length)))
            survey->kinds[attention->node->id] =
                classify_plain_mask(decoder, attention, heads.constant, &verdicts);
    }
    return true;
}

bool fuse_mha(Rewriter *rw)
{
    MaskSurvey survey = {.arena = rw->arena,
                         .kinds = NEW(rw->arena, PlainMask, rw->model->nodes.count)};
    const Interface *interface = &rw->model->interface;
    if (interface->tokens && !interface->mask && !interface->states.count)
        visit_decoder(rw->model, rw->arena, survey_masks, &survey);
    Decoder decoder = find_decoder(rw->model, rw->arena);
    Map sizes = {.arena = rw->arena};
    EACH (attention, decoder.attentions) {
        Operands operands = {0};
        rw->root = attention->node;
        rw->layer = (int)(attention - decoder.attentions.at);
        if (rw->root->op == OP_MultiHeadAttention || rw->root->op == OP_MsAttention) {
            if (supports_all(rw, node_needs(rw->root)))
                already_done(rw);
        } else if (attention->qk_matmul && can_fuse(rw, attention, &operands)) {
            replace_by_mha(rw, &sizes, attention, operands.heads,
                           survey.kinds[attention->node->id]);
            count_taken(rw, 1);
        }
    }
    return true;
}
