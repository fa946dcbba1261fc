/* Choosing for each node alone would put Casts where they cost time or accuracy for nothing. These
 * steps give one type to groups of nodes that belong together. */
#include "passes/dtype/chooser.h"

#include "eval/evaluate.h"
#include "model/projection.h"
#include "model/router.h"

/* For bf16x3-router: an f32 MoE router stays f32, from its MatMul to its choice of experts. */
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
                keep_f32(chooser, *step, "bf16x3-router needs it in f32");
    }
}

/* An f32 KV cache that --keep-io-types keeps would be cast whole in every call, and its attention
 * could not be fused. So everything from the cache up to the next projection stays as it is. */
static void keep_attention_with_caches(Chooser *chooser)
{
    bool *is_reached = NEW(chooser->rw->arena, bool, chooser->rw->model->value_count);
    EACH (cache, chooser->decoder.interface->kv_caches)
        is_reached[(*cache)->input->id] = (*cache)->input->type.dtype == F32;
    EACH (each, chooser->nodes) {
        const Node *node = *each;
        bool reads_cache = false;
        for (int i = 0; i < node->input_count; i++)
            reads_cache |= input(node, i) && is_reached[input(node, i)->id];
        if (!reads_cache || op_is(node->op, READS_SHAPE_ONLY) ||
            projection_at(*each, &(Projection){0}))
            continue;
        if (chooser->choice->retyping.of_node[node->id])
            keep_f32(chooser, node,
                     "--keep-io-types keeps the type of the KV cache that it works on");
        for (int i = 0; i < node->output_count; i++)
            if (output(node, i))
                is_reached[output(node, i)->id] = true;
    }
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

/* `follows` is by node id, and holds the answers of follows_f32() for the earlier nodes. */
static bool arrives_in_f32(const Chooser *chooser, const Value *value, const bool *follows)
{
    const Node *producer = value->producer;
    if (value->type.dtype != F32)
        return false;
    if (!producer)
        return value->graph->owner || chooser->choice->port_reasons[value->id];
    return follows[producer->id] ||
           (chooser->choice->reasons[producer->id] && producer->op != OP_If);
}

/* Whether a node has no weight, and gets all its activations from nodes that stay in f32. */
static bool follows_f32(const Chooser *chooser, const Node *node, const bool *follows)
{
    if (node->op == OP_Cast && dtype_bits(input(node, 0)->type.dtype) == 16)
        return output(node, 0)->type.dtype == F32; /* the model widens it on purpose */
    bool has_activation = false;
    for (int i = 0; i < node->input_count; i++) {
        const Value *value = input(node, i);
        if (!value || !is_convertible(value->type.dtype) ||
            !is_activation(&chooser->decoder, value))
            continue;
        if (!arrives_in_f32(chooser, value, follows))
            return false;
        has_activation = true;
    }
    return has_activation && !reads_matrix(chooser, node);
}

/* Between nodes that stay in f32, converting would only add Casts and rounding. This also keeps
 * what an exporter chose to compute in f32, and the sums that a loop carries. */
static void keep_f32_islands(Chooser *chooser)
{
    const Dtype *of_node = chooser->choice->retyping.of_node;
    bool *follows = NEW(chooser->rw->arena, bool, chooser->rw->model->nodes.count);
    EACH (node, chooser->nodes)
        follows[(*node)->id] =
            of_node[(*node)->id] == chooser->asked && follows_f32(chooser, *node, follows);
    for (size_t i = chooser->nodes.count; i--;) {
        const Node *node = chooser->nodes.at[i];
        if (follows[node->id] && is_only_read_as(chooser, node, F32)) {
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

/* A setup node that only prepares a weight, such as its Transpose, takes its readers' type. */
static void convert_weight_setup(Chooser *chooser)
{
    for (size_t i = chooser->nodes.count; i--;) {
        const Node *node = chooser->nodes.at[i];
        if (is_kept_as_setup(chooser, node) && prepares_weight(chooser, node) &&
            is_only_read_as(chooser, node, chooser->asked) &&
            runs_no_worse_than_f32(chooser, node, chooser->asked))
            give_asked_type(chooser, node);
    }
}

void revise_regions(Chooser *chooser)
{
    keep_routers(chooser);
    if (chooser->asked == F32)
        return;
    if (chooser->rw->settings->keeps_io_types)
        keep_attention_with_caches(chooser);
    keep_f32_islands(chooser);
    convert_weight_setup(chooser);
}
