#include "engine/audit.h"

#include "base/text.h"

/* The first IR version that has an element type. From the history of IR versions in onnx.proto,
 * which no schema shows. */
static const int64_t ir_version_of[DTYPE_COUNT] = {
    [BF16] = 4, [F8E4M3] = 9,  [F8E4M3UZ] = 9, [F8E5M2] = 9,  [F8E5M2UZ] = 9,
    [U4] = 10,  [I4] = 10,     [F4E2M1] = 11,  [F8E8M0] = 12, [U2] = 13,
    [I2] = 13,  [F6E2M3] = 14, [F6E3M2] = 14,
};

typedef void VisitValue(const Value *value, void *context);

static void each_value(const Model *model, VisitValue *visit, void *context)
{
    EACH_GRAPH (graph, model) {
        EACH (value, graph->inputs)
            visit(*value, context);
        EACH (value, graph->initializers)
            visit(*value, context);
        EACH_NODE (node, graph)
            for (int i = 0; i < node->output_count; i++)
                if (output(node, i))
                    visit(output(node, i), context);
    }
}

static void add_dtype(const Value *value, void *context)
{
    if ((unsigned)value->type.dtype < DTYPE_COUNT)
        *(Dtypes *)context |= DTYPE_BIT(value->type.dtype);
}

/* Both are known, and are not the same. */
static bool differ(Dtype a, Dtype b)
{
    return a && b && a != b;
}

/* The type that an If, a Loop or a Scan wants of an output of its subgraph, or NO_DTYPE. */
static Dtype type_wanted_by_owner(const Output *out)
{
    const Graph *body = out->graph;
    int index = out->index;
    if (body->owner->op == OP_If)
        return output(body->owner, index) ? output(body->owner, index)->type.dtype : NO_DTYPE;
    /* A Loop's body takes the iteration number first, and then what its outputs carry. */
    bool is_carried = equals(body->owner->type, "Loop") && (size_t)index + 1 < body->inputs.count;
    return is_carried ? body->inputs.at[index + 1]->type.dtype : NO_DTYPE;
}

/* A type that the model gives the value somewhere, other than its own; or NO_DTYPE. */
static Dtype misdeclared_as(const Value *value)
{
    Dtype own = value->type.dtype;
    if (value->described && differ(value->described->dtype, own))
        return value->described->dtype;
    if (value->tensor && differ(value->tensor->dtype, own))
        return value->tensor->dtype;
    if (!is_graph_output(value))
        return NO_DTYPE;
    EACH_USE (use, value) {
        if (use->node)
            continue;
        const Output *out = output_of(use);
        if (differ(out->declared->dtype, own))
            return out->declared->dtype;
        if (out->graph->owner && differ(type_wanted_by_owner(out), own))
            return type_wanted_by_owner(out);
    }
    return NO_DTYPE;
}

static void note_if_misdeclared(const Value *value, void *context)
{
    ((Baseline *)context)->is_misdeclared[value->id] = misdeclared_as(value) != NO_DTYPE;
}

Baseline take_baseline(const Model *model, Judge *judge)
{
    Arena *arena = judge->findings.arena;
    Baseline baseline = {.support = support_for(model, judge),
                         .node_count = model->nodes.count,
                         .value_count = model->value_count,
                         .is_faulty = NEW(arena, bool, model->nodes.count),
                         .is_misdeclared = NEW(arena, bool, model->value_count)};
    each_value(model, add_dtype, &baseline.dtypes);
    each_value(model, note_if_misdeclared, &baseline);
    if (!baseline.support.node)
        return baseline;
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            Verdict verdict = judge_node(judge, node);
            baseline.is_faulty[node->id] = verdict.since == NEVER;
            bool is_for_lowering =
                verdict.lacking != NO_CAPABILITY && verdict.lacking != CAN_MATMUL;
            if (verdict.since == NEVER && !is_for_lowering && (unsigned)verdict.dtype < DTYPE_COUNT)
                baseline.unrunnable_dtypes |= DTYPE_BIT(verdict.dtype);
        }
    }
    return baseline;
}

void fit_versions_to_input(Settings *settings, const Baseline *baseline)
{
    settings->keeps_up_to = settings->target.version;
    if (settings->is_version_given)
        return;
    settings->target.version = MAX(settings->target.version, baseline->support.loads_since);
    settings->keeps_up_to = MAX(settings->target.version, baseline->support.since);
}

void raise_ir_version(Model *model, const Baseline *baseline)
{
    Dtypes dtypes = 0;
    each_value(model, add_dtype, &dtypes);
    for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (has_dtype(dtypes & ~baseline->dtypes, dtype))
            model->ir_version = MAX(model->ir_version, ir_version_of[dtype]);
}

typedef struct Search {
    const Baseline *baseline;
    const Value *found;
} Search;

static void find_misdeclared(const Value *value, void *context)
{
    Search *search = context;
    const Baseline *baseline = search->baseline;
    bool was_misdeclared = value->id < baseline->value_count && baseline->is_misdeclared[value->id];
    if (!search->found && !was_misdeclared && misdeclared_as(value))
        search->found = value;
}

/* Whether the input could not run either: for this node, or for another of the same type. */
static bool is_inherited(const Baseline *baseline, const Node *node, Verdict verdict)
{
    return (node->id < baseline->node_count && baseline->is_faulty[node->id]) ||
           (!verdict.is_invalid && has_dtype(baseline->unrunnable_dtypes, verdict.dtype));
}

static const char *advice_for(Arena *arena, const Node *node, Verdict verdict)
{
    if (verdict.lacking == CAN_MATMUL)
        return "; try another --dtype";
    if (verdict.lacking != NO_CAPABILITY)
        return "; let the pass 'lower' run";
    return node->editor ? arena_printf(arena, "; try --skip %s", node->editor) : "";
}

static bool check_nodes(const Model *model, const Baseline *baseline, Judge *judge, Error *err)
{
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            Verdict verdict = judge_node(judge, node);
            if (verdict.since == NEVER && !is_inherited(baseline, node, verdict))
                return fail(err, "the result would not run: %s %s, which '%s' needs%s",
                            judge->provider->name, verdict.obstacle, node_label(node),
                            advice_for(judge->findings.arena, node, verdict));
        }
    }
    return true;
}

/* A release is all that the summary names, so what also depends on the hardware is said apart. */
static void note_hardware(const Model *model, const Target *target, Ledger *ledger)
{
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            if (named_op(node) != OP_GroupQueryAttention)
                continue;
            GqaForm form = gqa_form(node);
            if ((form.has_sinks || form.has_fp8_cache) &&
                provider_since(target->provider, CAN_GQA_ANY_GPU, form.dtype) == NEVER)
                add_assumption(
                    ledger,
                    (Assumption){
                        .id = "compute-capability",
                        .text =
                            "Use a GPU of compute capability 8.0 or later. An older one ignores "
                            "attention sinks without an error, and refuses an fp8 KV cache."});
        }
    }
}

/* A static KV cache is there for CUDA graph capture, which a node that falls back on the CPU
 * prevents. */
static void require_own_kernels(const Settings *settings, Ledger *ledger, Support *support)
{
    const Target *target = &settings->target;
    if (!settings->is_version_given)
        support->since = MAX(support->since, support->native_since);
    else if (support->native_since > target->version)
        add_warning(ledger,
                    "graph capture needs ONNX Runtime %s or later: before that, %s runs some of "
                    "the nodes on the CPU",
                    format_version(&ledger->arena, support->native_since), target->provider->name);
}

bool audit_result(const Model *model, const Baseline *baseline, const Settings *settings,
                  Judge *judge, Ledger *ledger, Support *support, Error *err)
{
    const Target *target = &settings->target;
    Search search = {.baseline = baseline};
    each_value(model, find_misdeclared, &search);
    if (search.found)
        return fail(err, "the result would not load: '%s' is %s, and is declared as %s",
                    search.found->name, dtype_name(search.found->type.dtype),
                    dtype_name(misdeclared_as(search.found)));
    *support = support_for(model, judge);
    if (support->node && !check_nodes(model, baseline, judge, err))
        return false;
    if (support->since > MAX(settings->keeps_up_to, OLDEST_RUNTIME) &&
        support->since <= newest_release())
        return fail(err, "the result would not run on ONNX Runtime %s: there %s %s; it needs %s",
                    format_version(&ledger->arena, settings->keeps_up_to), target->provider->name,
                    support->limiter, format_version(&ledger->arena, support->since));

    if (support->node)
        add_warning(ledger, "%s %s, which '%s' needs", target->provider->name, support->obstacle,
                    node_label(support->node));
    else if (support->since > newest_release() && support->obstacle)
        add_warning(ledger, "ONNX Runtime %s, the newest that rewrite knows, %s",
                    format_version(&ledger->arena, newest_release()), support->obstacle);
    support->since = MAX(support->since, ledger->relied_on_release);
    if (settings->cache_layout == CACHE_STATIC && target->provider->registry == CUDA_KERNELS)
        require_own_kernels(settings, ledger, support);
    note_hardware(model, target, ledger);
    return true;
}
