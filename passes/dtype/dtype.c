/* The dtype pass. choose.c decides which nodes get the type of --dtype, and engine/retype.c
 * converts them. This file prepares the model, and tells the user what kept its type. */
#include "passes/passes.h"

#include "attention/decoder.h"
#include "base/text.h"
#include "engine/build.h"
#include "engine/opset.h"
#include "passes/dtype/choose.h"

/* Where, If and Loop take bf16 from this opset on. */
enum { BF16_OPSET = 16 };
/* A weight that keeps its type is reported if it has LARGE_WEIGHT bytes. In a small model it is
 * enough to have SMALLEST_REPORTED bytes and a twentieth of all weights. */
enum { LARGE_WEIGHT = 16 << 10, SMALLEST_REPORTED = 1 << 10, LARGE_SHARE_DIVISOR = 20 };

static bool has_matrix(const Node *node)
{
    for (int i = 0; i < node->input_count; i++) {
        const Tensor *weight = input(node, i) ? input(node, i)->tensor : NULL;
        if (weight && weight->rank >= 2 && is_convertible(weight->dtype))
            return true;
    }
    return false;
}

static bool has_kernel_at(const Rewriter *rw, Judge *judge, const Node *node, int64_t opset)
{
    return judge_types_at(judge, node, opset).native_since <= rw->settings->target.version;
}

/* Whether going from one opset to another would cost a node the target's own kernel, or the last
 * kernel that it could fall back on. */
static bool loses_kernel(const Rewriter *rw, Judge *judge, const Node *node, int64_t from,
                         int64_t to)
{
    return (has_kernel_at(rw, judge, node, from) && !has_kernel_at(rw, judge, node, to)) ||
           (judge_types_at(judge, node, from).since != NEVER &&
            judge_types_at(judge, node, to).since == NEVER);
}

static int64_t newest_opset_of(Version version)
{
    Releases releases = known_releases();
    int64_t opset = releases.at->newest_opset;
    EACH (release, releases)
        if (release->version <= version)
            opset = release->newest_opset;
    return opset;
}

/* The first opset from `opset` on in which a node with a weight can have bf16; or else `opset`. */
static int64_t first_bf16_opset(const Rewriter *rw, Judge *judge, const Node *node, int64_t opset)
{
    /* The copy gets bf16 wherever the operator's newest version allows it. */
    Node newest = *node;
    newest.schema = schema_in_force(schemas_of("", node->type), newest_opset(), UNRELEASED);
    const Node *copy = retyped_copy(rw->arena, &newest, BF16);
    for (int64_t later = opset; later <= newest_opset_of(rw->settings->target.version); later++)
        if (has_kernel_at(rw, judge, copy, later))
            return later;
    return opset;
}

/* Conv and the recurrent operators took bf16 late. The opset rises for their weights' sake, unless
 * some node would lose its kernel by it. */
static int64_t opset_for_bf16(const Rewriter *rw, Judge *judge)
{
    int64_t least = MAX(opset_of(rw), BF16_OPSET), best = least;
    EACH_GRAPH (graph, rw->model)
        EACH_NODE (node, graph)
            if (node->schema && !*node->schema->domain && !keeps_dtype(rw->exclusions, node) &&
                has_matrix(node))
                best = MAX(best, first_bf16_opset(rw, judge, node, least));
    EACH_GRAPH (graph, rw->model)
        EACH_NODE (node, graph)
            if (best > least && is_onnx_domain(node->domain) &&
                loses_kernel(rw, judge, node, least, best))
                return least;
    return best;
}

static bool check_target(Rewriter *rw)
{
    const Target *target = &rw->settings->target;
    Dtype dtype = rw->settings->dtype;
    Strings providers_with_it = {0};
    EACH (provider, target->table->providers)
        if (provider_since(*provider, CAN_MATMUL, dtype) != NEVER)
            PUSH(rw->arena, &providers_with_it, (*provider)->name);
    return target_can(target, CAN_MATMUL, dtype) ||
           fail(rw->err,
                "--dtype %s: %s has no MatMul for that type; these execution providers do: %s",
                dtype_name(dtype), target->provider->name,
                join(rw->arena, providers_with_it, ", "));
}

static void report_if_kept(Rewriter *rw, const Choice *choice, const Value *port, const char *side)
{
    const char *reason = choice->port_reasons[port->id];
    if (reason && port->type.dtype != rw->settings->dtype)
        add_notice(rw, port->name, "the %s '%s' stays f32: %s", side, port->name, reason);
}

/* The reader to blame for a weight's type: one with a reason of its own, if any has. Nodes from
 * `node_count` on are the new Casts. */
static const Node *keeper_of(const Choice *choice, const Value *weight, size_t node_count)
{
    const Node *keeper = NULL;
    EACH_USE (use, weight)
        if (use->node && use->node->id < node_count && (!keeper || choice->reasons[use->node->id]))
            keeper = use->node;
    return keeper;
}

static const char *why_weight_stays(Rewriter *rw, const Choice *choice, const Value *weight,
                                    size_t node_count)
{
    if (weight->tensor->dtype == F64)
        return "f64 is never converted";
    if (weight->as_input && rw->settings->keeps_io_types)
        return "it is also an input, and --keep-io-types keeps those";
    const Node *keeper = keeper_of(choice, weight, node_count);
    if (!keeper)
        return "it is a graph input or output";
    const char *reason = choice->reasons[keeper->id];
    return arena_printf(rw->arena, "%s '%s' reads it, and %s", keeper->type, node_label(keeper),
                        reason ? reason : "accepts no other type there");
}

static void report_kept_weights(Rewriter *rw, const Choice *choice, size_t node_count)
{
    uint64_t total = 0;
    EACH_GRAPH (graph, rw->model)
        EACH (weight, graph->initializers)
            total += (*weight)->tensor->size;
    uint64_t smallest = MIN(LARGE_WEIGHT, MAX(total / LARGE_SHARE_DIVISOR, SMALLEST_REPORTED));
    EACH_GRAPH (graph, rw->model) {
        EACH (each, graph->initializers) {
            const Value *weight = *each;
            const Tensor *tensor = weight->tensor;
            if (!dtype_is_float(tensor->dtype) || tensor->dtype == rw->settings->dtype ||
                tensor->size < smallest || !weight->uses)
                continue;
            add_notice(rw, weight->name, "'%s' (%s) stays %s: %s", weight->name,
                       format_size(rw->arena, tensor->size), dtype_name(tensor->dtype),
                       why_weight_stays(rw, choice, weight, node_count));
        }
    }
}

/* Retyping converts initializers, and not Constant nodes. A graph's output must still come from a
 * node, so there an Identity stays. */
static void hoist_constants(Rewriter *rw)
{
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            Value *value = node->op == OP_Constant ? output(node, 0) : NULL;
            if (!value || !value->tensor || !is_convertible(value->tensor->dtype))
                continue;
            rw->root = node;
            if (is_graph_output(value))
                replace(value, APPLY(Identity, emit_weight(rw, value->name, value->tensor)));
            else
                hoist_constant(node);
        }
    }
}

static bool has_floats(const Model *model)
{
    EACH_GRAPH (graph, model)
        EACH_NODE (node, graph)
            for (int i = 0; i < MAX(node->input_count, node->output_count); i++)
                if ((input(node, i) && is_convertible(input(node, i)->type.dtype)) ||
                    (output(node, i) && is_convertible(output(node, i)->type.dtype)))
                    return true;
    return false;
}

static void warn_of_unconverted(Rewriter *rw, const Choice *choice)
{
    Dtype asked = rw->settings->dtype;
    const Node *first_kept = NULL;
    bool has_asked_type = false;
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            if (node->op == OP_QuantizedMatMul && input(node, 0)->type.dtype != asked)
                warn_user(rw, "--dtype does not convert the MatMuls that split-k made, and puts "
                              "Casts around them; start from the original model");
            has_asked_type |= choice->retyping.of_node[node->id] == asked ||
                              (output(node, 0) && output(node, 0)->type.dtype == asked);
            if (!first_kept && choice->reasons[node->id])
                first_kept = node;
        }
    }
    if (!has_floats(rw->model))
        warn_user(rw, "--dtype converts nothing: no node computes in f32, f16 or bf16");
    else if (!has_asked_type && first_kept)
        warn_user(rw, "--dtype converts no node; %s '%s' stays because %s", first_kept->type,
                  node_label(first_kept), choice->reasons[first_kept->id]);
}

bool convert_dtype(Rewriter *rw)
{
    Model *model = rw->model;
    Judge judge = judge_for(rw->settings->target.provider, rw->arena);
    if (!check_target(rw))
        return false;
    if (rw->settings->dtype == BF16 && !raise_opset(rw, opset_for_bf16(rw, &judge)))
        return false;
    hoist_constants(rw);
    infer_shapes(model);

    Choice choice;
    size_t node_count = model->nodes.count;
    if (!choose_types(rw, &judge, &choice))
        return false;
    warn_of_unconverted(rw, &choice);
    EACH (value, model->graph->inputs)
        report_if_kept(rw, &choice, *value, "input");
    EACH (out, model->graph->outputs)
        report_if_kept(rw, &choice, (*out)->use.value, "output");
    size_t retyped_nodes;
    if (!retype_model(rw, choice.retyping, &retyped_nodes))
        return false;
    report_kept_weights(rw, &choice, node_count);
    count_taken(rw, retyped_nodes);
    if (retyped_nodes == 0)
        already_done(rw);
    return true;
}
