#include "passes/dtype/chooser.h"

#include "engine/lowerable.h"

const char SETUP_REASON[] = "it helps compute a mask or positions, or is read in two types";

bool is_kept_as_setup(const Chooser *chooser, const Node *node)
{
    return chooser->choice->reasons[node->id] == SETUP_REASON;
}

void give_asked_type(Chooser *chooser, const Node *node)
{
    chooser->choice->retyping.of_node[node->id] = chooser->asked;
    chooser->choice->reasons[node->id] = NULL;
}

void keep_f32(Chooser *chooser, const Node *node, const char *reason)
{
    Dtypes others = float_types_of(node) & ~(DTYPE_BIT(F32) | DTYPE_BIT(chooser->asked));
    chooser->choice->retyping.of_node[node->id] =
        others && target_takes(chooser, node, F32) ? F32 : NO_DTYPE;
    chooser->choice->reasons[node->id] = reason;
}

Value *input_or_output(const Node *node, int index)
{
    return index < node->input_count ? input(node, index) : output(node, index - node->input_count);
}

Dtypes float_types_of(const Node *node)
{
    Dtypes found = 0;
    for (int i = 0; i < node->input_count + node->output_count; i++) {
        const Value *value = input_or_output(node, i);
        if (value && is_convertible(value->type.dtype))
            found |= DTYPE_BIT(value->type.dtype);
    }
    return found;
}

bool target_takes(const Chooser *chooser, const Node *node, Dtype dtype)
{
    const Settings *settings = chooser->rw->settings;
    Version release = settings->target.version;
    Arena scratch = {0};
    const Node *copy = retyped_copy(&scratch, node, dtype);
    Verdict verdict = judge_node(chooser->judge, copy);
    Error ignored;
    bool fits_schema = has_dtype(float_types_of(copy), dtype) &&
                       has_types(node->schema, copy, &(Binding){0}, &ignored);
    bool has_own_kernel = verdict.native_since <= MAX(release, OLDEST_RUNTIME);
    /* A node that the result will not hold needs no kernel. */
    bool will_be_lowered = is_lowerable(node) && verdict.since > release &&
                           !falls_back_to_f32(chooser->judge, copy, release);
    bool will_be_split_k = node->op == OP_MatMulNBits && result_uses(settings, CAN_SPLIT_K, dtype);
    arena_free(&scratch);
    return fits_schema && (has_own_kernel || will_be_lowered || will_be_split_k);
}

bool runs_no_worse_than_f32(const Chooser *chooser, const Node *node, Dtype dtype)
{
    if (target_takes(chooser, node, dtype))
        return true;
    if (target_takes(chooser, node, F32))
        return false;
    Version release = MAX(chooser->rw->settings->target.version, OLDEST_RUNTIME);
    Version f32_since = runs_retyped_since(chooser->judge, node, F32);
    return runs_retyped_since(chooser->judge, node, dtype) <= MAX(release, f32_since);
}

bool reads_matrix(const Chooser *chooser, const Node *node)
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

Dtype read_as(const Chooser *chooser, const Use *use)
{
    const Retyping *retyping = &chooser->choice->retyping;
    const Node *reader = use->node;
    if (!reader) {
        const Value *port = port_of(output_of(use));
        bool is_retyped = port && retyping->of_port[port->id];
        return is_retyped ? retyping->of_port[port->id] : use->value->type.dtype;
    }
    if (op_is(reader->op, READS_SHAPE_ONLY))
        return NO_DTYPE;
    /* Where the model narrows an activation itself, its Cast takes it as it is. */
    bool is_narrowing_cast = reader->op == OP_Cast && output(reader, 0)->type.dtype != F32;
    if (is_narrowing_cast && is_activation(&chooser->decoder, use->value))
        return use->value->type.dtype;
    return operand_dtype(reader, use_index(use), retyping->of_node[reader->id]);
}
