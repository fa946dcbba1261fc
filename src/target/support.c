#include "target/support.h"

#include "base/text.h"
#include "ir/classify.h"
#include "ir/key.h"

#include <inttypes.h>

typedef struct Question {
    const Node *node;
    int64_t opset;
    bool checks_form; /* its attributes and its numbers of inputs too, and not only its types */
} Question;

/* What one release does with a node. */
typedef enum Placement {
    INVALID,    /* the schema refuses it */
    NOWHERE,    /* nothing can run it */
    FALLS_BACK, /* on the CPU, or on a function body */
    NATIVE,     /* the provider has a kernel */
} Placement;

static const char *describe_types(Arena *arena, const Binding *binding)
{
    Strings names = {0};
    for (int i = 0; i < MOST_TYPE_VARIABLES; i++)
        if (binding->types[i] && !is_among(names, dtype_name(binding->types[i])))
            PUSH(arena, &names, dtype_name(binding->types[i]));
    return join(arena, names, ", ");
}

/* A row of --ep-file for the operator overrules the kernel registry. */
static bool asks_registry(const Provider *provider, const Node *node)
{
    Needs needs = node_needs(node);
    return provider->registry && !equals(node->domain, OWN_DOMAIN) &&
           !(needs.count && provider->is_overridden[needs.capabilities[0]]);
}

/* ONNX Runtime expands an operator's function body where it has no kernel. Most bodies are made of
 * operators that every release runs in the usual types. These hold one that lacks some types. */
static const struct {
    const char *name;
    const char *body_needs; /* in the type of the operator's first type variable */
} limited_bodies[] = {
    {.name = "Bernoulli", .body_needs = "RandomUniformLike"},
};

static bool has_working_body(const Schema *schema, const Binding *binding, int64_t opset,
                             Version release)
{
    for (size_t i = 0; i < COUNT(limited_bodies); i++) {
        if (!equals(schema->name, limited_bodies[i].name))
            continue;
        const Schema *needed =
            schema_in_force(schemas_of("", limited_bodies[i].body_needs), opset, release);
        return has_kernel(CPU_KERNELS, needed, &(Binding){.types = {binding->types[0]}}, release);
    }
    return schema->has_body;
}

static bool fits_schema(Question question, const Schema *schema, Binding *binding, Error *why)
{
    return question.checks_form ? conforms(schema, question.node, binding, why)
                                : has_types(schema, question.node, binding, why);
}

static Placement place(const Judge *judge, Question question, Schemas history, Version release,
                       Error *why)
{
    const Node *node = question.node;
    const Schema *schema = schema_in_force(history, question.opset, release);
    Registry registry = judge->provider->registry;
    Binding binding;
    Error fault;
    if (!schema) {
        error_set(why, "lacks %s", node->type);
        return node->function ? FALLS_BACK : NOWHERE;
    }
    if (!fits_schema(question, schema, &binding, &fault)) {
        error_set(why, "refuses this %s (%s)", node->type, fault.message);
        return INVALID;
    }
    /* The runtime turns a Constant into an initializer. */
    if (!asks_registry(judge->provider, node) || named_op(node) == OP_Constant ||
        has_kernel(registry, schema, &binding, release))
        return NATIVE;
    if (has_working_body(schema, &binding, question.opset, release) ||
        has_kernel(CPU_KERNELS, schema, &binding, release))
        return FALLS_BACK;
    error_set(why, "lacks %s for %s", node->type, describe_types(judge->findings.arena, &binding));
    return NOWHERE;
}

/* By the schemas and the kernels. Goes back from the newest release, until one fails. */
static Verdict ask_releases(const Judge *judge, Question question)
{
    const Node *node = question.node;
    Schemas history = schemas_of(node->domain, node->type);
    Verdict verdict = {.lacking = NO_CAPABILITY};
    /* Other domains come with libraries of their own. */
    if (function_called_by(node) ||
        (!history.count && !is_onnx_domain(node->domain) && !equals(node->domain, MS_DOMAIN)))
        return verdict;
    Releases releases = known_releases();
    for (size_t i = releases.count; i--;) {
        Version later = i + 1 < releases.count ? releases.at[i + 1].version : NEVER;
        Error why;
        Placement placement = place(judge, question, history, releases.at[i].version, &why);
        if (placement != NATIVE && !verdict.native_since)
            verdict.native_since = later;
        if (placement == NOWHERE || placement == INVALID) {
            verdict.is_invalid = placement == INVALID;
            verdict.since = later;
            verdict.obstacle = arena_printf(judge->findings.arena, "%s", why.message);
            break;
        }
    }
    return verdict;
}

/* All that ask_releases() looks at. */
static void append_question_key(Buffer *key, Question question)
{
    const Node *node = question.node;
    const int64_t numbers[] = {question.opset, node->input_count, node->output_count};
    const bool flags[] = {question.checks_form, node->function != NULL};
    APPEND(key, numbers);
    APPEND(key, flags);
    buffer_printf(key, "%s\n%s\n", node->domain, node->type);
    append_types_key(key, node);
    for (int i = 0; i < node->output_count; i++) {
        int dtype = output(node, i) ? (int)output(node, i)->type.dtype : -1;
        APPEND(key, dtype);
    }
    EACH (attr, node->attrs) {
        buffer_append(key, attr->name, strlen(attr->name) + 1);
        APPEND(key, attr->kind);
    }
}

static Verdict remembered(Judge *judge, Question question)
{
    Buffer key = {0};
    append_question_key(&key, question);
    Verdict *verdict = map_get(&judge->findings, key.bytes, key.size);
    if (!verdict) {
        verdict = NEW(judge->findings.arena, Verdict, 1);
        *verdict = ask_releases(judge, question);
        *map_slot(&judge->findings, key.bytes, key.size) = verdict;
    }
    buffer_free(&key);
    return *verdict;
}

static bool is_in_standard(Question question)
{
    const Node *node = question.node;
    const Schema *schema =
        schema_in_force(schemas_of(node->domain, node->type), question.opset, UNRELEASED);
    Error ignored;
    return schema && fits_schema(question, schema, &(Binding){0}, &ignored);
}

/* Holds a verdict back to the release from which on the provider has a capability. */
static void require_capability(const Judge *judge, Capability capability, Verdict *verdict)
{
    const Provider *provider = judge->provider;
    Dtype dtype = verdict->dtype;
    /* An --ep-file need not say that its provider has MatMul. */
    if (capability == CAN_MATMUL && provider_since(provider, CAN_MATMUL, NO_DTYPE) == NEVER)
        return;
    Version since = provider_since(provider, capability, dtype);
    /* On a tie, the first capability names the cause better than the kernels or a later one. */
    if (since < verdict->since || (since == verdict->since && verdict->lacking != NO_CAPABILITY))
        return;
    if (since > verdict->since)
        verdict->is_invalid = false;
    verdict->since = since;
    verdict->lacking = capability;
    if (since > OLDEST_RUNTIME)
        verdict->obstacle =
            arena_printf(judge->findings.arena, "lacks %s%s%s", capability_meaning(capability),
                         dtype ? " for " : "", dtype ? dtype_name(dtype) : "");
}

static Verdict ask(Judge *judge, Question question)
{
    Verdict verdict = remembered(judge, question);
    if (judge->provider->is_onnx_standard) {
        /* The standard holds more than ONNX Runtime implements. */
        if (verdict.since == NEVER && is_in_standard(question))
            verdict = (Verdict){.lacking = NO_CAPABILITY, .is_only_standard = true};
        verdict.native_since = verdict.since;
    }
    Needs needs = node_needs(question.node);
    verdict.dtype = needs.dtype;
    for (int i = 0; i < needs.count; i++)
        require_capability(judge, needs.capabilities[i], &verdict);
    verdict.native_since = MAX(verdict.native_since, verdict.since);
    return verdict;
}

Verdict judge_node(Judge *judge, const Node *node)
{
    return ask(judge, (Question){.node = node, .opset = opset_for(node), .checks_form = true});
}

Verdict judge_types_at(Judge *judge, const Node *node, int64_t opset)
{
    return ask(judge, (Question){.node = node, .opset = opset});
}

static void require_release(Support *support, Version since, const char *limiter)
{
    if (since > support->since) {
        support->since = since;
        support->limiter = limiter;
    }
}

static void check_opset_and_ir_version(const Model *model, const Judge *judge, Support *support)
{
    Arena *arena = judge->findings.arena;
    int64_t opset = model_opset(model, "");
    Releases releases = known_releases();
    EACH (release, releases) {
        Version next = release->version + 1;
        if (opset > release->newest_opset)
            require_release(support, next, arena_printf(arena, "lacks opset %" PRId64, opset));
        else if (model->ir_version > release->newest_ir_version)
            require_release(support, next,
                            arena_printf(arena, "lacks IR version %" PRId64, model->ir_version));
    }
    if (support->since > newest_release() && !judge->provider->is_onnx_standard)
        support->obstacle = support->limiter;
}

Support support_for(const Model *model, Judge *judge)
{
    Arena *arena = judge->findings.arena;
    uint64_t largest = judge->provider->largest_tensor;
    Support support = {.since = OLDEST_RUNTIME};
    check_opset_and_ir_version(model, judge, &support);
    support.loads_since = support.since;
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            Verdict verdict = judge_node(judge, node);
            if (verdict.since != NEVER) {
                require_release(&support, verdict.since, verdict.obstacle);
                if (verdict.lacking == NO_CAPABILITY)
                    support.loads_since = MAX(support.loads_since, verdict.since);
            } else if (!support.obstacle) {
                support.obstacle = verdict.obstacle;
                support.node = node;
            }
            if (verdict.native_since != NEVER)
                support.native_since = MAX(support.native_since, verdict.native_since);
        }
    }
    EACH_GRAPH (graph, model)
        EACH (value, graph->initializers)
            if (largest && (*value)->tensor->size > largest && !support.obstacle)
                support.obstacle =
                    arena_printf(arena, "accepts no tensor above %s", format_size(arena, largest));
    return support;
}
