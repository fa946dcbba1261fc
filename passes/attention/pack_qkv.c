/* One projection gives a GroupQueryAttention its queries, keys and values. If nothing comes between
 * them, the operator takes the packed result whole; otherwise it is split again. */
#include "passes/passes.h"

#include "attention/decoder.h"
#include "engine/build.h"
#include "model/projection.h"
#include "shapes/infer.h"
#include "weights/rearrange.h"

#include <string.h>

enum { QKV = 3, LONGEST_PATH = 64, MOST_COLUMNS = 1 << 20 };

/* A projection's tensors, each with the outputs along its first axis; NULL where it has none. */
enum { WEIGHT = CODES, BIAS = ZERO_POINTS + 1, PARTS };
typedef struct Parts {
    const Tensor *at[PARTS];
} Parts;

static bool find_projection(const Decoder *decoder, const Value *value, Projection *projection)
{
    for (int length = 0; value && value->producer && length < LONGEST_PATH; length++) {
        Node *node = value->producer;
        if (op_is(node->op, IS_MATMUL | IS_ATTENTION))
            return projection_at(node, projection);
        int at = 0;
        while (at < node->input_count && !is_activation(decoder, input(node, at)))
            at++;
        value = input(node, at);
    }
    return false;
}

static bool parts_of(Rewriter *rw, const Projection *projection, Parts *parts)
{
    const Node *node = projection->matmul;
    *parts = (Parts){.at = {projection->weight, [BIAS] = projection->bias}};
    for (int i = WEIGHT; node->op == OP_MatMulNBits && i < BIAS; i++) {
        const Value *value = input(node, NBITS_CODES + i);
        parts->at[i] = constant_of(value);
        if (value && (!parts->at[i] || !tensor_has_axes(parts->at[i])))
            return decline(rw, "'%s' is not a constant", value->name);
    }
    if (node->op == OP_MatMulNBits &&
        (input(node, NBITS_GROUPS) || attr_int(node, "weight_prepacked", 0)))
        return decline(rw, "MatMulNBits '%s' has reordered or prepacked weights", node_label(node));
    if (!owns_weight(projection))
        return decline(rw, "the weight '%s' is also read elsewhere, and would be stored twice",
                       projection->stored->name);
    return node->graph == rw->root->graph || decline(rw, "its projections are in an outer graph");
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
    static const char *const suffixes[PARTS] = {"", "_scales", "_zero_points", "_bias"};
    const Node *node = like->matmul;
    bool is_transposed = node->op != OP_FusedMatMul && like->weight && like->is_stored_transposed;
    if (is_transposed)
        parts.at[WEIGHT] = tensor_matrix_transpose(&rw->model->arena, parts.at[WEIGHT]);
    Value *in[PARTS] = {0}, *y;
    for (int i = 0; i < PARTS; i++)
        if (parts.at[i])
            in[i] =
                emit_weight(rw, arena_printf(rw->arena, "%s%s", name, suffixes[i]), parts.at[i]);

    in[WEIGHT]->derived_from = like->stored;

    if (node->op == OP_MatMulNBits) {
        Attrs attrs = {0};
        EACH (attr, node->attrs)
            PUSH(rw->arena, &attrs, *attr);
        PUSH(rw->arena, &attrs, (Attr)INT(N, outputs));
        y = emit(rw, OP_MatMulNBits, IN(like->x, in[WEIGHT], in[SCALES], in[ZERO_POINTS]), attrs);
    } else if (node->op == OP_FusedMatMul) {
        y = emit(rw, OP_FusedMatMul, IN(like->x, in[WEIGHT]), ATTRS(INT(transB, 1)));
    } else {
        Value *weight = is_transposed ? in[WEIGHT] : emit_transpose(rw, in[WEIGHT], INTS(1, 0));
        y = emit(rw, OP_MatMul, IN(like->x, weight), NO_ATTRS);
    }
    return in[BIAS] ? emit(rw, OP_Add, IN(y, in[BIAS]), NO_ATTRS) : y;
}

static bool take_packed(Node *gqa, Value *packed)
{
    set_input(gqa, GQA_QUERY, packed);
    set_input(gqa, GQA_KEY, NULL);
    set_input(gqa, GQA_VALUE, NULL);
    return true;
}

static bool are_alike(const Node *a, const Node *b)
{
    static const char *const attrs[] = {"K", "bits", "block_size", "accuracy_level"};
    for (size_t i = 0; i < COUNT(attrs); i++)
        if (attr_int(a, attrs[i], -1) != attr_int(b, attrs[i], -1))
            return false;
    return (a->op == OP_MatMulNBits) == (b->op == OP_MatMulNBits);
}

/* A projection without a bias, beside one with, gets zeros. */
static bool stack_parts(Rewriter *rw, const Projection projections[QKV], Parts *packed)
{
    Arena *arena = &rw->model->arena;
    Parts parts[QKV];
    for (int i = 0; i < QKV; i++) {
        if (!parts_of(rw, &projections[i], &parts[i]))
            return false;
        if (stays_float(rw->exclusions, projections[i].stored) !=
            stays_float(rw->exclusions, projections[0].stored))
            return decline(rw, "--quantize-exclude names only some of its projections");
        if (!are_alike(projections[0].matmul, projections[i].matmul))
            return decline(rw, "its projections are not quantized alike");
    }
    for (int part = 0; part < PARTS; part++) {
        const Tensor *each[QKV], *any = NULL;
        for (int i = 0; i < QKV; i++)
            any = (each[i] = parts[i].at[part]) ? each[i] : any;
        for (int i = 0; any && i < QKV; i++) {
            const int64_t *outputs = &projections[i].outputs;
            if (!each[i] &&
                (part != BIAS || *outputs < 1 || (uint64_t)*outputs > parts[i].at[WEIGHT]->size))
                return decline(rw, "its projections are not quantized alike");
            if (!each[i])
                each[i] = tensor_in_memory(arena, any->dtype, 1, outputs,
                                           NEW(arena, double, (size_t)*outputs));
        }
        packed->at[part] =
            any ? tensor_concat(arena, (Tensors){.at = each, .count = QKV}, 0) : NULL;
        if (any && !packed->at[part])
            return decline(rw, "the weights of its projections differ in type or input width");
    }
    return fits_target(rw, packed->at[WEIGHT]->size);
}

static bool pack_three(Rewriter *rw, Projection projections[QKV])
{
    Node *gqa = rw->root;
    Parts packed;
    if (projections[0].x != projections[1].x || projections[0].x != projections[2].x)
        return decline(rw, "its projections do not read the same input");
    if (!stack_parts(rw, projections, &packed))
        return false;
    bool is_direct = true, has_other_uses = false;
    int64_t widths[QKV], outputs = 0;
    for (int i = 0; i < QKV; i++) {
        const Value *result = projections[i].result;
        is_direct &= input(gqa, i) == result && sole_reader(result) == gqa;
        has_other_uses |= result->uses->next != NULL;
        outputs += widths[i] = projections[i].outputs;
    }
    rw->root = projections[0].matmul;
    Value *y =
        emit_projection(rw, &projections[0], packed, outputs,
                        packed_name(rw, projections[0].stored->name, projections[1].stored->name));
    if (!is_direct || has_other_uses) {
        const Node *split = emit_split(rw, y, -1, (Int64s){.at = widths, .count = QKV});
        for (int i = 0; i < QKV; i++)
            replace(projections[i].result, output(split, i));
    }
    return !is_direct || take_packed(gqa, y);
}

/* If a value is some columns of another, appends which, and returns that other. */
static Value *columns_of(Rewriter *rw, const Value *value, Int64s *columns)
{
    const Node *node = value->producer;
    if (!node || value->type.rank != 3 || !dim_is_number(last_dim(value)) || !op_inputs(node->op) ||
        input(node, 0)->type.rank != 3 || !dim_is_number(last_dim(input(node, 0))))
        return NULL;
    int64_t count = last_dim(value).constant, first = 0;
    if (count > MOST_COLUMNS)
        return NULL;
    const Tensor *indices = node->op == OP_Gather ? constant_of(input(node, 1)) : NULL;
    Slicing slicing;
    if (node->op == OP_Slice && slicing_of((Call){.node = node}, &slicing) &&
        slicing.axes == 1 << 2 && slicing.step[2] == 1)
        first = slicing.start[2].constant;
    else if ((node->op != OP_Split && !(indices && indices->dtype == I64)) ||
             axis_of((Call){.node = node}, 0) != 2)
        return NULL;
    for (int i = 0; node->op == OP_Split && output(node, i) != value; i++)
        first += output(node, i) ? last_dim(output(node, i)).constant : INT32_MIN;
    int64_t *list = NEW(rw->arena, int64_t, (size_t)count);
    if (indices && !tensor_load(indices, list, &(Error){.message = ""}))
        return NULL;
    for (int64_t i = 0; i < count; i++) {
        PUSH(rw->arena, columns, indices ? list[i] : first + i);
        if (columns->at[columns->count - 1] < 0 ||
            columns->at[columns->count - 1] >= last_dim(input(node, 0)).constant)
            return NULL;
    }
    return input(node, 0);
}

/* The projection came as one. If only cuts come between, the operator takes it whole, with the
 * weight's rows put in order. */
static bool pack_one(Rewriter *rw, const Projection *projection)
{
    Node *gqa = rw->root;
    Int64s columns = {0};
    for (int i = 0; i < QKV; i++)
        if (columns_of(rw, input(gqa, i), &columns) != projection->result ||
            sole_reader(input(gqa, i)) != gqa)
            return already_done(rw);
    bool in_order = (int64_t)columns.count == projection->outputs;
    EACH (column, columns)
        in_order &= *column == column - columns.at;
    if (in_order)
        return take_packed(gqa, projection->result);

    EACH_USE (use, projection->result)
        if (!use->node ||
            (sole_reader(output(use->node, 0)) != gqa && !op_is(use->node->op, READS_SHAPE_ONLY)))
            return already_done(rw);
    Parts parts;
    if (!parts_of(rw, projection, &parts))
        return false;
    for (int i = 0; i < PARTS; i++) {
        if (parts.at[i] && parts.at[i]->dims[0] != projection->outputs)
            return already_done(rw);
        if (parts.at[i])
            parts.at[i] = tensor_select(&rw->model->arena, parts.at[i], 0, columns.at,
                                        (int64_t)columns.count);
    }
    const char *name = arena_printf(rw->arena, "%s_qkv", projection->stored->name);
    return take_packed(gqa, emit_projection(rw, projection, parts, (int64_t)columns.count, name));
}

static bool pack_layer(Rewriter *rw, const Decoder *decoder)
{
    Node *gqa = rw->root;
    if (!input(gqa, GQA_KEY))
        return already_done(rw);
    Projection projections[QKV];
    for (int i = 0; i < QKV; i++)
        if (!find_projection(decoder, input(gqa, i), &projections[i]))
            return decline(rw, "its %s do not come from a projection with constant weights",
                           (const char *[]){"queries", "keys", "values"}[i]);
    GqaForm form = gqa_form(gqa);
    form.is_packed = true;
    form.cache_grows &= rw->settings->cache_layout != CACHE_STATIC;
    if (!supports(rw, CAN_GQA_PACKED, form.dtype) || !supports_all(rw, gqa_needs(form)))
        return false;
    int shared = 0;
    for (int i = 0; i < QKV; i++)
        shared += projections[i].matmul == projections[(i + 1) % QKV].matmul;
    if (shared == 1)
        return decline(rw, "two of its three projections are one already");
    return shared ? pack_one(rw, &projections[0]) : pack_three(rw, projections);
}

bool pack_qkv(Rewriter *rw)
{
    Decoder decoder = find_decoder(rw->model, rw->arena);
    EACH (attention, decoder.attentions) {
        rw->root = attention->node;
        rw->layer = (int)(attention - decoder.attentions.at);
        if (rw->root->op == OP_GroupQueryAttention)
            rw->tally->taken += pack_layer(rw, &decoder);
        else
            decline(rw, "its attention is not a GroupQueryAttention");
    }
    return true;
}
