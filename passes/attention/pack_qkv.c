/* pack-qkv: one projection gives a GroupQueryAttention its queries, keys and values. If nothing
 * comes between them, the operator takes the packed result whole; otherwise it is split again. */
#include "passes/passes.h"

#include "passes/attention/packing.h"
#include "shapes/infer.h"

enum { MOST_COLUMNS = 1 << 20 };
enum { QKV_RANK = 3, HIDDEN_AXIS = 2 }; /* [batch, sequence, hidden] */

/* Always true. */
static bool take_packed(Node *gqa, Value *packed)
{
    set_input(gqa, GQA_QUERY, packed);
    set_input(gqa, GQA_KEY, NULL);
    set_input(gqa, GQA_VALUE, NULL);
    return true;
}

/* x @ wq, x @ wk, x @ wv  =>  split(x @ concat(wq, wk, wv)) */
static bool pack_three(Rewriter *rw, const Projection projections[QKV])
{
    Node *gqa = rw->root;
    Parts packed;
    if (!concat_parts(rw, projections, &packed))
        return false;
    bool is_direct = true, has_other_uses = false;
    for (int i = 0; i < QKV; i++) {
        const Value *result = projections[i].result;
        is_direct = is_direct && input(gqa, i) == result && sole_reader(result) == gqa;
        has_other_uses = has_other_uses || result->uses->next;
    }
    Value *y = emit_packed_projection(rw, projections, packed);
    if (!is_direct || has_other_uses)
        split_among(rw, y, projections);
    if (is_direct)
        take_packed(gqa, y);
    return true;
}

/* The hidden size of a value [batch, sequence, hidden], or -1. */
static int64_t hidden_size(const Value *value)
{
    bool is_known = value && value->type.rank == QKV_RANK && dim_is_number(last_dim(value));
    return is_known ? last_dim(value).constant : -1;
}

/* Where a Slice or a Split along the hidden axis starts a value; else -1. */
static int64_t first_column(const Value *value)
{
    const Node *node = value->producer;
    Slicing slicing;
    if (node->op == OP_Slice && slicing_of((Call){.node = node}, &slicing) &&
        slicing.axes == 1U << HIDDEN_AXIS && slicing.step[HIDDEN_AXIS] == 1)
        return slicing.start[HIDDEN_AXIS].constant;
    if (node->op != OP_Split || axis_of((Call){.node = node}, 0) != HIDDEN_AXIS)
        return -1;
    int64_t first = 0;
    for (int i = 0; output(node, i) != value; i++) {
        if (hidden_size(output(node, i)) < 0)
            return -1;
        first += hidden_size(output(node, i));
    }
    return first;
}

/* The columns of its operand that a Gather, a Slice or a Split takes for a value; else NULL. */
static const int64_t *columns_taken(Rewriter *rw, const Value *value, int64_t count)
{
    const Node *node = value->producer;
    int64_t *columns = NEW(rw->arena, int64_t, (size_t)count);
    if (node->op == OP_Gather) {
        const Tensor *indices = constant_of(input(node, 1));
        bool is_list = indices && indices->dtype == I64 && tensor_count(indices) == count &&
                       axis_of((Call){.node = node}, 0) == HIDDEN_AXIS;
        return is_list && succeeds(rw, tensor_load(indices, columns, rw->err)) ? columns : NULL;
    }
    int64_t first = first_column(value);
    if (first < 0)
        return NULL;
    for (int64_t i = 0; i < count; i++)
        columns[i] = first + i;
    return columns;
}

/* Whether a value is some columns of `whole`. If so, appends which. */
static bool append_columns(Rewriter *rw, const Value *value, const Value *whole, Int64s *columns)
{
    int64_t count = hidden_size(value), width = hidden_size(whole);
    if (count < 0 || count > MOST_COLUMNS || width < 0 || !value->producer ||
        input(value->producer, 0) != whole)
        return false;
    const int64_t *taken = columns_taken(rw, value, count);
    if (!taken)
        return false;
    for (int64_t i = 0; i < count; i++) {
        if (taken[i] < 0 || taken[i] >= width)
            return false;
        PUSH(rw->arena, columns, taken[i]);
    }
    return true;
}

static bool are_all_in_order(Int64s columns, int64_t width)
{
    for (size_t i = 0; i < columns.count; i++)
        if (columns.at[i] != (int64_t)i)
            return false;
    return (int64_t)columns.count == width;
}

/* The projection came as one. If the queries, keys and values are just columns of its result, the
 * operator takes it whole, with the weight's rows put in that order. */
static bool pack_one(Rewriter *rw, const Projection *projection)
{
    Node *gqa = rw->root;
    Int64s columns = {0};
    for (int i = 0; i < QKV; i++)
        if (!append_columns(rw, input(gqa, i), projection->result, &columns) ||
            sole_reader(input(gqa, i)) != gqa)
            return already_done(rw);
    if (are_all_in_order(columns, projection->outputs))
        return take_packed(gqa, projection->result);

    EACH_USE (use, projection->result)
        if (!use->node ||
            (sole_reader(output(use->node, 0)) != gqa && !op_is(use->node->op, READS_SHAPE_ONLY)))
            return already_done(rw);
    Parts parts;
    if (!read_parts(rw, projection, &parts))
        return false;
    int64_t outputs = (int64_t)columns.count;
    if (!select_rows(&rw->model->arena, &parts, projection->outputs, columns))
        return already_done(rw);
    const char *name = arena_printf(rw->arena, "%s_qkv", projection->stored->name);
    return take_packed(gqa, emit_projection(rw, projection, parts, outputs, name));
}

static bool pack_layer(Rewriter *rw, const Decoder *decoder)
{
    static const char *const roles[QKV] = {
        [GQA_QUERY] = "queries", [GQA_KEY] = "keys", [GQA_VALUE] = "values"};
    Node *gqa = rw->root;
    if (!input(gqa, GQA_KEY))
        return already_done(rw);
    Projection projections[QKV];
    for (int i = 0; i < QKV; i++)
        if (!find_projection(decoder, input(gqa, i), &projections[i]))
            return decline(rw, "the %s do not come straight from a MatMul with constant weights",
                           roles[i]);
    GqaForm form = gqa_form(gqa);
    form.is_packed = true;
    if (rw->settings->cache_layout == CACHE_STATIC)
        form.cache_grows = false;
    if (!supports(rw, CAN_GQA_PACKED, form.dtype) || !supports_all(rw, gqa_needs(form)))
        return false;
    const Node *query = projections[GQA_QUERY].matmul, *key = projections[GQA_KEY].matmul,
               *value = projections[GQA_VALUE].matmul;
    if (query == key && key == value)
        return pack_one(rw, &projections[0]);
    if (query == key || key == value || query == value)
        return decline(rw, "two of Q, K and V already come from one MatMul");
    return pack_three(rw, projections);
}

bool pack_qkv(Rewriter *rw)
{
    Decoder decoder = find_decoder(rw->model, rw->arena);
    EACH (attention, decoder.attentions) {
        rw->root = attention->node;
        rw->layer = (int)(attention - decoder.attentions.at);
        if (is_cross_attention(&decoder, attention) ||
            (rw->root->op == OP_GroupQueryAttention && gqa_form(rw->root).shares_cache))
            continue;
        if (rw->root->op == OP_MultiHeadAttention)
            count_taken(rw, pack_mha(rw, &decoder) ? 1 : 0);
        else if (rw->root->op != OP_GroupQueryAttention)
            decline_as_consequence(rw, "the attention is not a GroupQueryAttention");
        else if (pack_layer(rw, &decoder))
            count_taken(rw, 1);
    }
    return true;
}
