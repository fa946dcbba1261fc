#include "passes/attention/packing.h"

#include "weights/rearrange.h"

#include <string.h>

enum { LONGEST_PATH = 64 };

static const Value *first_activation(const Decoder *decoder, const Node *node)
{
    for (int i = 0; i < node->input_count; i++)
        if (is_activation(decoder, input(node, i)))
            return input(node, i);
    return NULL;
}

bool find_projection(const Decoder *decoder, const Value *value, Projection *projection)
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

bool read_parts(Rewriter *rw, const Projection *projection, Parts *parts)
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

Value *emit_projection(Rewriter *rw, const Projection *like, Parts parts, int64_t outputs,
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

bool concat_parts(Rewriter *rw, const Projection projections[QKV], Parts *packed)
{
    Parts parts[QKV];
    if (projections[0].x != projections[1].x || projections[0].x != projections[2].x)
        return decline(rw, "the Q, K and V MatMuls do not read the same input");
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

bool select_rows(Arena *arena, Parts *parts, int64_t outputs, Int64s rows)
{
    for (int i = 0; i < PARTS; i++) {
        if (parts->at[i] && parts->at[i]->dims[0] != outputs)
            return false;
        if (parts->at[i])
            parts->at[i] = tensor_select(arena, parts->at[i], 0, rows.at, (int64_t)rows.count);
    }
    return true;
}

Value *emit_packed_projection(Rewriter *rw, const Projection projections[QKV], Parts packed)
{
    int64_t outputs = projections[0].outputs + projections[1].outputs + projections[2].outputs;
    rw->root = projections[0].matmul;
    const char *name = packed_name(rw, projections[0].stored->name, projections[1].stored->name);
    return emit_projection(rw, &projections[0], packed, outputs, name);
}

void split_among(Rewriter *rw, Value *packed, const Projection projections[QKV])
{
    const Node *split =
        emit_split(rw, packed, -1,
                   INTS(projections[0].outputs, projections[1].outputs, projections[2].outputs));
    for (int i = 0; i < QKV; i++)
        replace(projections[i].result, output(split, i));
}
