/* A node gets the new type unless the user, its schema, the target's kernels or its numbers say
 * otherwise. Masks and angles are set up in f32 and cast once, where they meet the activations. */
#include "passes/dtype/choose.h"

#include "base/text.h"
#include "eval/evaluate.h"
#include "model/projection.h"
#include "model/router.h"
#include "passes/dtype/constants.h"
#include "passes/dtype/numbers.h"
#include "passes/dtype/stand_ins.h"
#include "passes/lower/lowerings.h"

typedef struct Chooser {
    Rewriter *rw;
    Judge *judge;
    Dtype asked;
    Decoder decoder;
    Nodes nodes; /* in order, those of a subgraph before its owner */
    Numbers numbers;
    Choice *choice;
    bool *carries_weight; /* by node id: it only prepares a matrix for other nodes */
    bool *is_narrowed;    /* by value id: it gets the asked type, or what is made of it does */
} Chooser;

static const char sets_up[] = "it is part of a mask or of positions, or is read in two types";

static void list_nodes(Arena *arena, const Graph *graph, Nodes *nodes)
{
    EACH_NODE (node, graph) {
        EACH (attr, node->attrs)
            for (size_t i = 0; holds_graphs(attr) && i < attr->count; i++)
                list_nodes(arena, attr->graphs[i], nodes);
        PUSH(arena, nodes, node);
    }
}

static Value *operand_or_result(const Node *node, int index)
{
    return index < node->input_count ? input(node, index) : output(node, index - node->input_count);
}

/* The convertible types among a node's operands and results. */
static Dtypes floats_of(const Node *node)
{
    Dtypes found = 0;
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        const Value *value = operand_or_result(node, i);
        if (value && is_convertible(value->type.dtype))
            found |= DTYPE_BIT(value->type.dtype);
    }
    return found;
}

/* Why a node must keep exactly the types that it has, or NULL. */
static const char *why_untouchable(const Rewriter *rw, const Node *node)
{
    if (keeps_dtype(rw->exclusions, node))
        return "--dtype-exclude names it";
    if (node->opacity || !node->schema)
        return "its operator is not understood";
    if (equals(node->domain, OWN_DOMAIN))
        return "it is one of our own operators";
    if (equals(node->type, "BitCast"))
        return "it reinterprets bits";
    EACH (attr, node->attrs)
        if (attr->kind == ATTR_TENSOR && is_convertible(attr->tensor->dtype) &&
            node->op != OP_Constant && node->op != OP_ConstantOfShape)
            return "its attributes have its type";
    if (has_subgraphs(node))
        return "it carries values through a loop";
    for (int i = 0; i < node->input_count + node->output_count; i++)
        if (operand_or_result(node, i) && !operand_or_result(node, i)->type.dtype)
            return "it has a sequence, or a value of unknown type";
    return NULL;
}

/* Whether the node would really compute in the new type, on a kernel of the target's own. */
static bool target_takes(const Chooser *chooser, const Node *node, Dtype dtype)
{
    const Settings *settings = chooser->rw->settings;
    Arena scratch = {0};
    const Node *copy = retyped_copy(&scratch, node, dtype);
    Verdict verdict = judge_node(chooser->judge, copy);
    bool is_allowed = has_dtype(floats_of(copy), dtype) &&
                      has_types(node->schema, copy, &(Binding){0}, &(Error){.message = ""});
    bool is_lowered_anyway = has_lowering(node) && verdict.since > settings->target.version &&
                             !is_mended_by_f32(chooser->judge, copy, settings->target.version);
    bool is_taken_over = node->op == OP_MatMulNBits && result_uses(settings, CAN_SPLIT_K, dtype);
    arena_free(&scratch);
    return is_allowed && (verdict.native_since <= MAX(settings->target.version, OLDEST_RUNTIME) ||
                          is_lowered_anyway || is_taken_over);
}

static void give_asked_type(Chooser *chooser, const Node *node)
{
    chooser->choice->retyping.of_node[node->id] = chooser->asked;
    chooser->choice->reasons[node->id] = NULL;
}

/* One that has the asked type already was not spoilt by us, and stays. */
static void keep_wide(Chooser *chooser, const Node *node, const char *reason)
{
    bool has_third_type = floats_of(node) & ~(DTYPE_BIT(F32) | DTYPE_BIT(chooser->asked));
    chooser->choice->retyping.of_node[node->id] =
        has_third_type && target_takes(chooser, node, F32) ? F32 : NO_DTYPE;
    chooser->choice->reasons[node->id] = reason;
}

static bool is_quantizer(const Node *node)
{
    return strstr(node->type, "QuantizeLinear") ||
           (strstr(node->type, "DequantizeLinear") && !constant_of(input(node, 0)));
}

/* Such as noise or a window. The runtime stands in for a missing f16 kernel only where an operand
 * is f16, and uniform noise that is rounded can reach 1. */
static bool generates_floats(const Node *node)
{
    for (int i = 0; i < node->input_count; i++)
        if (input(node, i) && is_convertible(input(node, i)->type.dtype))
            return strncmp(node->type, "Random", strlen("Random")) == 0;
    return node->op != OP_Cast && node->op != OP_Constant && node->op != OP_ConstantOfShape;
}

static bool sets_values_up(const Chooser *chooser, const Node *node)
{
    for (int i = 0; i < node->output_count; i++)
        if (is_activation(&chooser->decoder, output(node, i)))
            return false;
    return true;
}

static void choose_node(Chooser *chooser, const Node *node)
{
    const char *untouchable = why_untouchable(chooser->rw, node),
               *demand = chooser->numbers.demands[node->id];
    bool narrows = chooser->asked != F32;
    if (untouchable)
        chooser->choice->reasons[node->id] = untouchable;
    else if (demand)
        keep_wide(chooser, node, demand);
    else if (narrows && is_quantizer(node))
        keep_wide(chooser, node, "its scales decide how values are rounded");
    else if (narrows && generates_floats(node))
        keep_wide(chooser, node, "it generates its own numbers");
    else if (narrows && sets_values_up(chooser, node))
        keep_wide(chooser, node, sets_up);
    else if (!target_takes(chooser, node, chooser->asked))
        keep_wide(chooser, node, "the target has no kernel of that type for it, in this opset");
    else
        give_asked_type(chooser, node);
}

static void choose_port(Chooser *chooser, const Value *port, const char *reason)
{
    if (!is_convertible(port->type.dtype))
        return;
    chooser->choice->port_reasons[port->id] = reason;
    chooser->choice->retyping.of_port[port->id] =
        !reason || port->type.dtype == chooser->asked ? chooser->asked : F32;
}

/* A state's input and output must have one type, so where there are caches, all outputs change. */
static void choose_interface(Chooser *chooser)
{
    const Graph *graph = chooser->rw->model->graph;
    const char **wide = chooser->numbers.wide;
    EACH (out, graph->outputs) {
        const Value *value = (*out)->use.value;
        bool may_stay = !chooser->decoder.caches.count || !is_activation(&chooser->decoder, value);
        choose_port(chooser, value, may_stay ? wide[value->id] : NULL);
    }
    EACH (value, graph->inputs) {
        choose_port(chooser, *value, is_cache_input(*value) ? NULL : wide[(*value)->id]);
        /* The caller may feed an excluded weight in the type that it has. */
        EACH_USE (use, *value)
            if ((*value)->tensor && use->node && keeps_dtype(chooser->rw->exclusions, use->node))
                chooser->choice->retyping.of_port[(*value)->id] = NO_DTYPE;
    }
}

static void choose_branch_results(Chooser *chooser, const Node *node)
{
    for (int i = 0; i < node->output_count && !keeps_dtype(chooser->rw->exclusions, node); i++) {
        const Value *value = output(node, i);
        bool is_set_up = chooser->asked != F32 && !is_activation(&chooser->decoder, value);
        /* A result that is also the model's has one type for both. */
        if (value && !(is_graph_output(value) && !value->graph->owner))
            choose_port(chooser, value, is_set_up ? sets_up : chooser->numbers.wide[value->id]);
    }
}

/* For bf16x3-router: an f32 router stays so, up to its choice of experts. */
static void keep_routers(Chooser *chooser)
{
    Rewriter *rw = chooser->rw;
    bool makes_routers = result_uses(rw->settings, CAN_ROUTER, chooser->asked);
    EACH (node, chooser->nodes) {
        Nodes path = {0};
        Projection router;
        bool is_f32 =
            (*node)->op == OP_RouterMatMul || (makes_routers && projection_at(*node, &router) &&
                                               router.weight && router.weight->dtype == F32);
        if (!is_f32 || !chooses_experts(output(*node, 0), rw->arena, &path))
            continue;
        PUSH(rw->arena, &path, *node);
        EACH (step, path)
            if (chooser->choice->retyping.of_node[(*step)->id])
                keep_wide(chooser, *step, "bf16x3-router keeps its accuracy");
    }
}

static bool reads_matrix(const Chooser *chooser, const Node *node)
{
    for (int i = 0; i < node->input_count; i++) {
        const Value *value = input(node, i);
        const Tensor *stored = value && !value->producer ? stored_floats(value) : NULL;
        if ((stored && stored->rank >= 2 && tensor_count(stored) > 1) ||
            (value && value->producer && chooser->carries_weight[value->producer->id]))
            return true;
    }
    return false;
}

/* An f32 cache that stays so would be cast whole in every call, and its attention could not fuse.
 * So all from the cache up to the next weight stays as it is. */
static void keep_attention_with_caches(Chooser *chooser)
{
    bool *is_reached = NEW(chooser->rw->arena, bool, chooser->rw->model->value_count);
    EACH (cache, chooser->decoder.caches)
        is_reached[(*cache)->id] = (*cache)->type.dtype == F32;
    EACH (each, chooser->nodes) {
        const Node *node = *each;
        bool reads_cache = false;
        for (int i = 0; i < node->input_count; i++)
            reads_cache |= input(node, i) && is_reached[input(node, i)->id];
        if (!reads_cache || op_is(node->op, READS_SHAPE_ONLY) ||
            projection_at(*each, &(Projection){0}))
            continue;
        if (chooser->choice->retyping.of_node[node->id])
            keep_wide(chooser, node, "--keep-io-types keeps the cache that it works on");
        for (int i = 0; i < node->output_count; i++)
            if (output(node, i))
                is_reached[output(node, i)->id] = true;
    }
}

/* The type in which a reader takes a value; NO_DTYPE if it takes only the shape. */
static Dtype read_as(const Chooser *chooser, const Use *use)
{
    const Retyping *retyping = &chooser->choice->retyping;
    Dtype own = use->value->type.dtype;
    if (use->node && op_is(use->node->op, READS_SHAPE_ONLY))
        return NO_DTYPE;
    if (use->node) {
        bool narrows = use->node->op == OP_Cast && output(use->node, 0)->type.dtype != F32;
        bool is_activation_narrowed = narrows && is_activation(&chooser->decoder, use->value);
        Dtype dtype = is_activation_narrowed ? NO_DTYPE : retyping->of_node[use->node->id];
        return operand_dtype(use->node, use_index(use), dtype);
    }
    const Value *port = port_of(output_of(use));
    return port && retyping->of_port[port->id] ? retyping->of_port[port->id] : own;
}

static bool is_only_read_as(const Chooser *chooser, const Node *node, Dtype dtype)
{
    for (int i = 0; i < node->output_count; i++) {
        const Value *value = output(node, i);
        if (!value || !is_convertible(value->type.dtype))
            continue;
        EACH_USE (use, value)
            if (read_as(chooser, use) && read_as(chooser, use) != dtype)
                return false;
    }
    return true;
}

/* Whether a node has no weight, and gets all its activations from nodes that stay in f32. */
static bool follows_f32(const Chooser *chooser, const Node *node, const bool *followers)
{
    if (node->op == OP_Cast && dtype_bits(input(node, 0)->type.dtype) == 16)
        return output(node, 0)->type.dtype == F32; /* the model widens it on purpose */
    bool has_any = false;
    for (int i = 0; i < node->input_count; i++) {
        const Value *value = input(node, i);
        if (!value || !is_convertible(value->type.dtype) ||
            !is_activation(&chooser->decoder, value))
            continue;
        const Node *source = value->producer;
        bool stays = source ? followers[source->id] ||
                                  (chooser->choice->reasons[source->id] && source->op != OP_If)
                            : value->graph->owner || chooser->choice->port_reasons[value->id];
        if (!stays || value->type.dtype != F32)
            return false;
        has_any = true;
    }
    return has_any && !reads_matrix(chooser, node);
}

/* Between nodes that stay in f32, converting would only add Casts and rounding. This also keeps
 * what an exporter chose to compute in f32, and the sums that a loop carries. */
static void keep_islands(Chooser *chooser)
{
    const Dtype *of_node = chooser->choice->retyping.of_node;
    bool *followers = NEW(chooser->rw->arena, bool, chooser->rw->model->nodes.count);
    EACH (node, chooser->nodes)
        followers[(*node)->id] =
            of_node[(*node)->id] == chooser->asked && follows_f32(chooser, *node, followers);
    for (size_t i = chooser->nodes.count; i--;) {
        const Node *node = chooser->nodes.at[i];
        if (followers[node->id] && is_only_read_as(chooser, node, F32)) {
            chooser->choice->retyping.of_node[node->id] = NO_DTYPE;
            chooser->choice->reasons[node->id] = "it stands between nodes that stay in f32";
        }
    }
}

static bool prepares_weight(const Chooser *chooser, const Node *node)
{
    bool lays_out = only_moves(node->op) || node->op == OP_Cast || node->op == OP_DequantizeLinear;
    return chooser->carries_weight[node->id] || (lays_out && constant_of(input(node, 0)));
}

/* What only prepares a weight goes with its readers. */
static void follow_readers(Chooser *chooser)
{
    for (size_t i = chooser->nodes.count; i--;) {
        const Node *node = chooser->nodes.at[i];
        if (chooser->choice->reasons[node->id] == sets_up && prepares_weight(chooser, node) &&
            is_only_read_as(chooser, node, chooser->asked) &&
            target_takes(chooser, node, chooser->asked))
            give_asked_type(chooser, node);
    }
}

/* Whether a value gets the asked type for one reader, or something that is made of it there does
 * before a Softmax. A Narrows, whose context is the Chooser. */
static bool gets_narrowed(const void *context, const Use *use)
{
    const Chooser *chooser = context;
    const Node *node = use->node;
    if (chooser->choice->retyping.of_port[use->value->id] == chooser->asked ||
        read_as(chooser, use) == chooser->asked)
        return true;
    if (!node) {
        const Value *port = port_of(output_of(use));
        return output_of(use)->graph->owner && (!port || chooser->is_narrowed[port->id]);
    }
    if (node->op == OP_Softmax || op_is(node->op, READS_SHAPE_ONLY | IS_ATTENTION) ||
        is_read_as_bound(use))
        return false;
    bool found = has_subgraphs(node);
    for (int i = 0; i < node->output_count; i++)
        found |= output(node, i) && chooser->is_narrowed[output(node, i)->id];
    return found;
}

static void trace_narrowing(Chooser *chooser)
{
    chooser->is_narrowed = NEW(chooser->rw->arena, bool, chooser->rw->model->value_count);
    for (size_t n = chooser->nodes.count; n--;) {
        const Node *node = chooser->nodes.at[n];
        for (int i = 0; i < node->output_count; i++)
            for (const Use *use = output(node, i) ? output(node, i)->uses : NULL; use;
                 use = use->next)
                chooser->is_narrowed[use->value->id] |= gets_narrowed(chooser, use);
    }
}

/* Whether a learned matrix reads something that passes for a mask or for positions because of
 * `role`. The angles of a rotation are a product too, but over one element. */
static bool is_embedded(const Chooser *chooser, const Value *role)
{
    const Decoder *decoder = &chooser->decoder;
    EACH (node, chooser->nodes) {
        Projection layer;
        if (projection_at(*node, &layer) && layer.weight && layer.weight->dims[1] > 1 &&
            !is_activation(decoder, layer.x) &&
            (sources_of(&decoder->flow, layer.x) & sources_of(&decoder->flow, role)))
            return true;
    }
    return false;
}

bool choose_types(Rewriter *rw, Judge *judge, Choice *choice)
{
    Model *model = rw->model;
    *choice = (Choice){.retyping = new_retyping(rw),
                       .reasons = NEW(rw->arena, const char *, model->nodes.count),
                       .port_reasons = NEW(rw->arena, const char *, model->value_count)};
    Chooser chooser = {.rw = rw,
                       .judge = judge,
                       .asked = rw->settings->dtype,
                       .decoder = find_decoder(model, rw->arena),
                       .choice = choice,
                       .carries_weight = NEW(rw->arena, bool, model->nodes.count)};
    list_nodes(rw->arena, model->graph, &chooser.nodes);
    /* In an encoder and decoder of one graph, the second's tokens look like positions. */
    if (is_embedded(&chooser, chooser.decoder.positions))
        chooser.decoder.positions = NULL;
    Numbers numbers;
    if (!study_numbers(rw, &chooser.decoder, chooser.nodes, chooser.asked, &numbers))
        return false;
    chooser.numbers = numbers;
    if (!rw->settings->keeps_io_types)
        choose_interface(&chooser);
    EACH (each, chooser.nodes) {
        const Node *node = *each;
        if (node->op == OP_If)
            choose_branch_results(&chooser, node);
        else if (floats_of(node) && !op_is(node->op, READS_SHAPE_ONLY))
            choose_node(&chooser, node);
        chooser.carries_weight[node->id] =
            choice->reasons[node->id] == sets_up && reads_matrix(&chooser, node);
    }
    keep_routers(&chooser);
    if (chooser.asked == F32)
        return true;
    if (rw->settings->keeps_io_types)
        keep_attention_with_caches(&chooser);
    keep_islands(&chooser);
    follow_readers(&chooser);
    trace_narrowing(&chooser);
    return saturate_stand_ins(numbers.stand_ins, gets_narrowed, &chooser);
}
