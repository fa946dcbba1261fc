/* GroupQueryAttention has no mask, and takes a row's real tokens to come first. So they are moved
 * there before it, and moved back afterwards.
 *
 * The nodes that work on moved tokens form a zone, and a value is moved where it crosses the zone's
 * edge. The zone starts as the new GroupQueryAttentions and grows over every node that treats each
 * token by itself. In a plain decoder it reaches from the token ids to the last norm, so
 * there is one move in and one out. */
#include "passes/passes.h"

#include "attention/tokenwise.h"
#include "passes/attention/gqa_plan.h"
#include "shapes/infer.h"

typedef enum Direction { INWARDS, OUTWARDS } Direction;

typedef struct Zone {
    Rewriter *rw;
    const Decoder *decoder;
    uint32_t node_count;
    bool *holds;       /* by node id */
    Value *indices[2]; /* by Direction: for each slot, the flat slot that it takes its token from */
} Zone;

static bool holds(const Zone *zone, const Node *node)
{
    return node && node->id < zone->node_count && zone->holds[node->id];
}

static bool reads_elements(const Use *use)
{
    return !use->node || !op_is(use->node->op, READS_SHAPE_ONLY);
}

/* The token axis of a value, or -1 if moving it would change nothing. */
static int moved_axis(const Zone *zone, const Value *value)
{
    return is_same_for_all_tokens(value) ? -1 : token_axis(zone->decoder, value);
}

/* How many different values a node reads that have tokens, and are inside or outside the zone. */
static int count_operands(const Zone *zone, const Node *node, bool inside)
{
    const Value *first = NULL;
    int count = 0;
    for (int i = 0; i < node->input_count; i++) {
        const Value *x = input(node, i);
        if (x && x != first && holds(zone, x->producer) == inside && moved_axis(zone, x) >= 0) {
            first = x;
            count++;
        }
    }
    return count;
}

static int count_readers(const Zone *zone, const Node *node, bool inside)
{
    int count = 0;
    for (int i = 0; i < node->output_count; i++)
        for (const Use *use = output(node, i) ? output(node, i)->uses : NULL; use; use = use->next)
            if (reads_elements(use) && holds(zone, use->node) == inside)
                count++;
    return count;
}

/* A move is cheaper after such a node than before it. */
static bool narrows(const Node *node)
{
    return node->op == OP_Cast &&
           dtype_bits(output(node, 0)->type.dtype) < dtype_bits(input(node, 0)->type.dtype);
}

/* First take in all that follows. Then give up the ends that lead nowhere, such as the wide logits,
 * and take in what leads up to the zone; both only where that adds no move. */
static void shape_zone(Zone *zone, Graph *graph)
{
    EACH_NODE (node, graph)
        zone->holds[node->id] |=
            count_operands(zone, node, true) && is_tokenwise(zone->decoder, node);
    for (Node *node = graph->last; node; node = node->previous) {
        if (node->op == OP_GroupQueryAttention)
            continue;
        bool is_needed = count_readers(zone, node, true);
        if (holds(zone, node))
            zone->holds[node->id] =
                is_needed || count_operands(zone, node, true) > 1 || narrows(node);
        else
            zone->holds[node->id] = is_needed && !count_readers(zone, node, false) &&
                                    count_operands(zone, node, false) == 1 &&
                                    is_tokenwise(zone->decoder, node);
    }
    EACH_NODE (node, graph)
        if (narrows(node) && !holds(zone, input(node, 0)->producer))
            zone->holds[node->id] = false;
}

/* A real token moves up by the padding before it, and padding moves down by the tokens after it. */
static void emit_indices(Zone *zone)
{
    Rewriter *rw = zone->rw;
    Dim batch = zone->decoder->sizes[ROLE_BATCH], sequence = zone->decoder->sizes[ROLE_SEQUENCE];
    Value *zero = emit_scalar(rw, I64, 0), *one = emit_scalar(rw, I64, 1);
    Value *mask = emit_cast(rw, zone->decoder->interface->mask, I64);
    Value *start = emit_sizes(rw, DIMS(dim_sub(dim_of(0), sequence)));
    Value *end = emit_ints(rw, INTS(INT64_MAX)), *axis = emit_ints(rw, INTS(1));
    Value *real = emit(rw, OP_Slice, IN(mask, start, end, axis), NO_ATTRS);
    Value *minus_padding = emit(rw, OP_Sub, IN(real, one), NO_ATTRS);
    Value *up = emit(rw, OP_CumSum, IN(minus_padding, one), NO_ATTRS);
    Value *down = emit(rw, OP_CumSum, IN(real, one), ATTRS(INT(reverse, 1)));
    Value *is_real = emit_cast(rw, real, BOOL);
    Value *shift =
        emit_reshape(rw, emit(rw, OP_Where, IN(is_real, up, down), NO_ATTRS), DIMS(dim_of(-1)));

    Value *count = emit(rw, OP_Size, IN(shift), NO_ATTRS);
    Value *slots = emit(rw, OP_Range, IN(zero, count, one), NO_ATTRS);
    Value *to = emit(rw, OP_Add, IN(slots, shift), NO_ATTRS);
    Value *from = emit(rw, OP_ScatterElements, IN(slots, to, slots), NO_ATTRS);
    zone->indices[INWARDS] = emit_reshape(rw, from, DIMS(batch, sequence));
    zone->indices[OUTWARDS] = emit_reshape(rw, to, DIMS(batch, sequence));
}

static Value *emit_move(Zone *zone, Value *x, int axis, Direction direction)
{
    Rewriter *rw = zone->rw;
    if (axis == 0)
        return APPLY(Gather, x, emit_reshape(rw, zone->indices[direction], DIMS(dim_of(-1))));
    int64_t swap[MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    swap[1] = axis;
    swap[axis] = 1;
    Int64s perm = {.at = swap, .count = (size_t)x->type.rank};
    x = emit_transpose(rw, x, perm);
    Dims rows = {.at = arena_copy(rw->arena, x->type.dims + 1, perm.count - 1, sizeof(Dim)),
                 .count = perm.count - 1};
    rows.at[0] = dim_of(-1);
    x = emit_reshape(rw, x, rows);
    return emit_transpose(rw, emit(rw, OP_Gather, IN(x, zone->indices[direction]), NO_ATTRS), perm);
}

/* The token axis of a value on the zone's edge, or -1 if it is the same for all tokens. */
static int edge_axis(const Zone *zone, const Node *node, bool is_activation, const Value *value)
{
    if (node->op == OP_GroupQueryAttention)
        return is_activation ? 1 : -1;
    return moved_axis(zone, value);
}

/* The last operand with new tokens. */
static int last_new_operand(const Node *node)
{
    return node->op == OP_GroupQueryAttention && gqa_form(node).shares_cache ? GQA_QUERY
                                                                             : GQA_VALUE;
}

static void move_in(Zone *zone, Node *node)
{
    int last_new = last_new_operand(node);
    for (int i = 0; i < node->input_count; i++) {
        Value *x = input(node, i);
        int axis = x && !holds(zone, x->producer) ? edge_axis(zone, node, i <= last_new, x) : -1;
        zone->rw->root = node;
        if (axis >= 0)
            set_input(node, i, emit_move(zone, x, axis, INWARDS));
    }
}

static void move_out(Zone *zone, Node *node, int index)
{
    Value *x = output(node, index);
    int axis = x ? edge_axis(zone, node, index == 0, x) : -1;
    VEC(Use *) outside = {0};
    for (Use *use = axis >= 0 ? x->uses : NULL; use; use = use->next)
        if (reads_elements(use) && !holds(zone, use->node))
            PUSH(zone->rw->arena, &outside, use);
    if (!outside.count)
        return;
    zone->rw->root = node;
    Value *moved = emit_move(zone, x, axis, OUTWARDS);
    if (is_graph_output(x))
        inherit_name(moved, x);
    EACH (use, outside)
        redirect_use(*use, moved);
}

/* What inference may have lost track of, the plan had established. */
static void restate_types(const Zone *zone, Node *gqa)
{
    int64_t queries = attr_int(gqa, "num_heads", 0), keys = attr_int(gqa, "kv_num_heads", 0);
    Value *values[] = {output(gqa, 0), input(gqa, GQA_QUERY), input(gqa, GQA_KEY),
                       input(gqa, GQA_VALUE)};
    const int64_t heads[] = {queries, input(gqa, GQA_KEY) ? queries : queries + 2 * keys, keys,
                             keys};
    for (int i = 0; i <= 1 + last_new_operand(gqa) && values[i]; i++) {
        Dims dims = DIMS(zone->decoder->sizes[ROLE_BATCH], zone->decoder->sizes[ROLE_SEQUENCE],
                         dim_mul(dim_of(heads[i]), last_dim(input(gqa, GQA_PAST_KEY))));
        values[i]->type.rank = 3;
        values[i]->type.dims =
            arena_copy(&zone->rw->model->arena, dims.at, dims.count, sizeof(Dim));
    }
}

static bool move_padding_around_zone(const Decoder *decoder, void *context)
{
    Rewriter *rw = context;
    Model *model = rw->model;
    const PendingPadding *pending = rw->state;
    Zone zone = {.rw = rw,
                 .decoder = decoder,
                 .node_count = (uint32_t)model->nodes.count,
                 .holds = NEW(rw->arena, bool, model->nodes.count)};
    EACH (gqa, pending->gqas) {
        zone.holds[(*gqa)->id] = true;
        restate_types(&zone, *gqa);
    }
    shape_zone(&zone, model->graph);

    rw->root = model->graph->first;
    rw->scope = "padding/";
    emit_indices(&zone);
    Nodes inside = {0};
    EACH_NODE (node, model->graph)
        if (holds(&zone, node))
            PUSH(rw->arena, &inside, node);
    EACH (node, inside)
        for (int i = 0; i < (*node)->output_count; i++)
            move_out(&zone, *node, i);
    EACH (node, inside)
        move_in(&zone, *node);
    model->interface.padding = pending->restored;
    return true;
}

bool support_left_padding(Rewriter *rw)
{
    return !rw->state || visit_decoder(rw->model, rw->arena, move_padding_around_zone, rw);
}
