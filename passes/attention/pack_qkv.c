/* pack-qkv: one projection gives a GroupQueryAttention its queries, keys and values. If nothing
 * comes between them, the operator takes the packed result whole; otherwise it is split again. */
#include "passes/passes.h"

#include "attention/decoder.h"
#include "engine/build.h"
#include "model/projection.h"
#include "shapes/infer.h"
#include "weights/rearrange.h"

#include <string.h>

enum { QKV = 3, LONGEST_PATH = 64, MOST_COLUMNS = 1 << 20 };
enum { QKV_RANK = 3, HIDDEN_AXIS = 2 }; /* [batch, sequence, hidden] */

/* A projection's tensors, each with N along its first axis; NULL where it has none. */
enum { PART_WEIGHT, PART_SCALES, PART_ZERO_POINTS, PART_BIAS, PARTS };
typedef struct Parts {
    const Tensor *at[PARTS];
} Parts;

static const Value *first_activation(const Decoder *decoder, const Node *node)
{
    for (int i = 0; i < node->input_count; i++)
        if (is_activation(decoder, input(node, i)))
            return input(node, i);
    return NULL;
}

/* The nearest one upstream of a value, past any norms and RoPE. */
static bool find_projection(const Decoder *decoder, const Value *value, Projection *projection)
{
    for (int length = 0; value && value->producer && length < LONGEST_PATH; length++) {
        Node *node = value->producer;
        if (op_is(node->op, IS_MATMUL | IS_ATTENTION))
            return projection_at(node, projection);
        value = first_activation(decoder, node);
    }
    return false;
}

static bool read_quantized_parts(Rewriter *rw, const WeightView *view, Parts *parts)
{
    const Value *operands[] = {[PART_WEIGHT] = view->data,
                               [PART_SCALES] = view->scales,
                               [PART_ZERO_POINTS] = view->zero_points};
    for (size_t i = 0; i < COUNT(operands); i++) {
        parts->at[i] = constant_of(operands[i]);
        if (operands[i] && (!parts->at[i] || !tensor_has_axes(parts->at[i])))
            return decline(rw, "'%s' is not a constant", operands[i]->name);
    }
    if (view->group_index || view->is_prepacked)
        return decline(rw, "MatMulNBits '%s' has reordered or prepacked weights",
                       node_label(view->node));
    return true;
}

static bool read_parts(Rewriter *rw, const Projection *projection, Parts *parts)
{
    *parts = (Parts){
        .at = {[PART_WEIGHT] = projection->weight, [PART_BIAS] = weight_of(projection->bias)}};
    if (projection->view.is_quantized && !read_quantized_parts(rw, &projection->view, parts))
        return false;
    if (!owns_weight(projection))
        return decline(rw, "the weight '%s' is also read elsewhere, and would be stored twice",
                       projection->stored->name);
    if (projection->matmul->graph != rw->root->graph)
        return decline(rw, "the Q, K and V MatMuls are outside the attention's subgraph");
    return true;
}

/* "layers.0.q_proj.weight" and "layers.0.k_proj.weight" give "layers.0.qkv_proj.weight". */
static const char *packed_name(Rewriter *rw, const char *query, const char *key)
{
    int same = 0;
    while (query[same] && query[same] == key[same])
        same++;
    if (query[same] == 'q' && key[same] == 'k' && strcmp(query + same + 1, key + same + 1) == 0)
        return arena_printf(rw->arena, "%.*sqkv%s", same, query, query + same + 1);
    return arena_printf(rw->arena, "%s_qkv", query);
}

/* A projection in the form of `like`. */
static Value *emit_projection(Rewriter *rw, const Projection *like, Parts parts, int64_t outputs,
                              const char *name)
{
    static const char *const suffixes[PARTS] = {[PART_WEIGHT] = "",
                                                [PART_SCALES] = "_scales",
                                                [PART_ZERO_POINTS] = "_zero_points",
                                                [PART_BIAS] = "_bias"};
    const Node *node = like->matmul;
    bool is_k_by_n = like->is_stored_transposed && node->op != OP_FusedMatMul;
    if (is_k_by_n)
        parts.at[PART_WEIGHT] = tensor_matrix_transpose(&rw->model->arena, parts.at[PART_WEIGHT]);
    Value *in[PARTS] = {0};
    for (int i = 0; i < PARTS; i++)
        if (parts.at[i])
            in[i] =
                emit_weight(rw, arena_printf(rw->arena, "%s%s", name, suffixes[i]), parts.at[i]);
    Value *weight = in[PART_WEIGHT], *y;
    weight->derived_from = like->stored;

    if (like->view.is_quantized) {
        Attrs attrs = {0};
        EACH (attr, node->attrs)
            PUSH(rw->arena, &attrs, *attr);
        PUSH(rw->arena, &attrs, (Attr)INT(N, outputs)); /* the later one counts */
        y = emit(rw, node->op, IN(like->x, weight, in[PART_SCALES], in[PART_ZERO_POINTS]), attrs);
    } else if (node->op == OP_FusedMatMul) {
        y = emit(rw, OP_FusedMatMul, IN(like->x, weight), ATTRS(INT(transB, 1)));
    } else {
        y = APPLY(MatMul, like->x, is_k_by_n ? weight : emit_transpose(rw, weight, INTS(1, 0)));
    }
    return in[PART_BIAS] ? APPLY(Add, y, in[PART_BIAS]) : y;
}

/* Always true. */
static bool take_packed(Node *gqa, Value *packed)
{
    set_input(gqa, GQA_QUERY, packed);
    set_input(gqa, GQA_KEY, NULL);
    set_input(gqa, GQA_VALUE, NULL);
    return true;
}

static bool are_quantized_alike(const WeightView *a, const WeightView *b)
{
    if (!a->is_quantized && !b->is_quantized)
        return true;
    return a->node->op == b->node->op && a->k == b->k && a->bits == b->bits &&
           a->block_size == b->block_size &&
           attr_int(a->node, "accuracy_level", 0) == attr_int(b->node, "accuracy_level", 0);
}

/* For a projection without a bias, beside one with. NULL if its N is more than its weight could
 * hold, which bounds the memory that a faulty model can ask for. */
static const Tensor *zero_bias(Arena *arena, Dtype dtype, int64_t outputs, const Parts *parts)
{
    if (outputs < 1 || (uint64_t)outputs > parts->at[PART_WEIGHT]->size)
        return NULL;
    return tensor_in_memory(arena, dtype, 1, &outputs, NEW(arena, double, (size_t)outputs));
}

/* Leaves `packed` alone if none of the projections has the part. */
static bool concat_part(Rewriter *rw, const Projection projections[QKV], const Parts parts[QKV],
                        int part, Parts *packed)
{
    Arena *arena = &rw->model->arena;
    const Tensor *tensors[QKV], *present = NULL;
    for (int i = 0; i < QKV; i++) {
        tensors[i] = parts[i].at[part];
        if (tensors[i])
            present = tensors[i];
    }
    if (!present)
        return true;
    for (int i = 0; i < QKV; i++) {
        if (!tensors[i] && part == PART_BIAS)
            tensors[i] = zero_bias(arena, present->dtype, projections[i].outputs, &parts[i]);
        if (!tensors[i])
            return decline(rw, "the Q, K and V weights are not quantized alike");
    }
    packed->at[part] = tensor_concat(arena, (Tensors){.at = tensors, .count = QKV}, 0);
    if (!packed->at[part])
        return decline(rw, "the Q, K and V weights differ in type or input width");
    return true;
}

static bool get_one_encoding(Rewriter *rw, const Value *a, const Value *b)
{
    const Assignment *of_a = assignment_of(rw->exclusions, a),
                     *of_b = assignment_of(rw->exclusions, b);
    Encoding usual = rw->settings->encoding;
    if (of_a == of_b ||
        encodings_equal(of_a ? of_a->encoding : usual, of_b ? of_b->encoding : usual))
        return true;
    const Assignment *cause = of_b ? of_b : of_a;
    return decline(rw, "%s treats the Q, K and V weights differently", cause->option);
}

static bool concat_parts(Rewriter *rw, const Projection projections[QKV], Parts *packed)
{
    Parts parts[QKV];
    for (int i = 0; i < QKV; i++) {
        if (!read_parts(rw, &projections[i], &parts[i]))
            return false;
        if (!get_one_encoding(rw, projections[0].stored, projections[i].stored))
            return false;
        if (!are_quantized_alike(&projections[0].view, &projections[i].view))
            return decline(rw, "the Q, K and V weights are not quantized alike");
    }
    *packed = (Parts){0};
    for (int part = 0; part < PARTS; part++)
        if (!concat_part(rw, projections, parts, part, packed))
            return false;
    return fits_target(rw, packed->at[PART_WEIGHT]->size);
}

/* x @ wq, x @ wk, x @ wv  =>  split(x @ concat(wq, wk, wv)) */
static bool pack_three(Rewriter *rw, const Projection projections[QKV])
{
    Node *gqa = rw->root;
    Parts packed;
    if (projections[0].x != projections[1].x || projections[0].x != projections[2].x)
        return decline(rw, "the Q, K and V MatMuls do not read the same input");
    if (!concat_parts(rw, projections, &packed))
        return false;
    bool is_direct = true, has_other_uses = false;
    int64_t widths[QKV], outputs = 0;
    for (int i = 0; i < QKV; i++) {
        const Value *result = projections[i].result;
        is_direct = is_direct && input(gqa, i) == result && sole_reader(result) == gqa;
        has_other_uses = has_other_uses || result->uses->next;
        widths[i] = projections[i].outputs;
        outputs += widths[i];
    }
    rw->root = projections[0].matmul;
    const char *name = packed_name(rw, projections[0].stored->name, projections[1].stored->name);
    Value *y = emit_projection(rw, &projections[0], packed, outputs, name);
    if (!is_direct || has_other_uses) {
        const Node *split = emit_split(rw, y, -1, (Int64s){.at = widths, .count = QKV});
        for (int i = 0; i < QKV; i++)
            replace(projections[i].result, output(split, i));
    }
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
    for (int i = 0; i < PARTS; i++) {
        if (!parts.at[i])
            continue;
        if (parts.at[i]->dims[0] != projection->outputs)
            return already_done(rw);
        parts.at[i] = tensor_select(&rw->model->arena, parts.at[i], 0, columns.at, outputs);
    }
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
        if (rw->root->op != OP_GroupQueryAttention)
            decline_as_consequence(rw, "the attention is not a GroupQueryAttention");
        else if (pack_layer(rw, &decoder))
            count_taken(rw, 1);
    }
    return true;
}
