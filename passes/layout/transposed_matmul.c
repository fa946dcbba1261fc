/* Weights keep, or get back, the checkpoint's [out, in] layout. */
#include "passes/passes.h"

#include "attention/mask.h"
#include "engine/build.h"
#include "model/lookup.h"
#include "model/projection.h"
#include "weights/rearrange.h"

static bool swaps_last_two_axes(const Node *transpose)
{
    int64_t perm[MAX_RANK];
    int rank = input(transpose, 0)->type.rank;
    if (rank < 2 || !perm_of((Call){.node = transpose}, perm))
        return false;
    for (int i = 0; i < rank - 2; i++)
        if (perm[i] != i)
            return false;
    return perm[rank - 2] == rank - 1;
}

/* The transposed weight; or the embedding, if the exporter stored a transposed copy of that. */
static Value *emit_transposed(Rewriter *rw, const Value *weight)
{
    const Tensor *transposed = tensor_matrix_transpose(&rw->model->arena, weight_of(weight));
    Value *table = NULL;
    succeeds(rw,
             find_tied_table(rw->root->graph, transposed, &rw->settings->workers, &table, rw->err));
    return table ? table
                 : emit_weight(rw, arena_printf(rw->arena, "%s_T", weight->name), transposed);
}

/* x @ transpose(w)  =>  FusedMatMul<transB = 1>(x, w)
 * x @ w             =>  FusedMatMul<transB = 1>(x, w stored as [out, in])
 * A Gemm has its own transB. */
static bool transpose_matmul(Rewriter *rw)
{
    Node *node = rw->root;
    if (node->op != OP_MatMul && node->op != OP_Gemm && node->op != OP_FusedMatMul)
        return false;
    Value *operand = input(node, 1);
    const Node *transpose = made_by(operand, OP_Transpose);
    Value *weight = transpose ? input(transpose, 0) : operand;
    const Tensor *tensor = weight_of(weight);
    if (!tensor)
        return weight->tensor &&
               decline(rw, "the caller may override '%s', which is a graph input", weight->name);
    if (attr_int(node, "transB", 0))
        return !transpose && already_done(rw);
    if (transpose && !swaps_last_two_axes(transpose))
        return decline(rw, "Transpose '%s' does not swap exactly the last two axes",
                       node_label(transpose));
    if (!transpose && (tensor->rank != 2 || !tensor_has_axes(tensor)))
        return false;
    if (attr_int(node, "transBatchB", 0) || input(node, 0) == operand || !is_read_once(operand))
        return decline(rw, "'%s' is also read elsewhere, or is a graph output", operand->name);
    if (!supports(rw, CAN_TRANSPOSED_MATMUL, tensor->dtype))
        return false;

    if (!transpose)
        weight = emit_transposed(rw, weight);
    if (node->op == OP_MatMul)
        return replace(output(node, 0),
                       emit(rw, OP_FusedMatMul, IN(input(node, 0), weight), ATTRS(INT(transB, 1))));
    set_input(node, 1, weight);
    set_attr(node, (Attr)INT(transB, 1));
    return true;
}

static bool has_cache(const Interface *interface)
{
    EACH (state, interface->states)
        if ((*state)->kind != RECURRENT_STATE)
            return true;
    return false;
}

/* Where local functions hide the attention, only the signature shows a KV cache. */
static bool seems_to_have_cache(const Graph *graph)
{
    enum { LOGITS_KEYS_AND_VALUES = 3 };
    EACH (value, graph->inputs)
        if ((*value)->type.rank == KV_RANK)
            return graph->outputs.count >= LOGITS_KEYS_AND_VALUES;
    return false;
}

static bool attends_causally(const Decoder *decoder, void *arena)
{
    EACH (attention, decoder->attentions)
        if (attention->node->op == OP_GroupQueryAttention ||
            (decoder->interface->tokens && is_causal_in_prompt(decoder, attention, arena)))
            return true;
    return false;
}

/* A graph with neither attention nor convolutions may be a part of a decoder. */
static bool may_be_decoder(Model *model, Arena *arena)
{
    if (find_decoder(model, arena).attentions.count)
        return has_cache(&model->interface) || visit_decoder(model, arena, attends_causally, arena);
    if (model_attends_in_functions(model))
        return seems_to_have_cache(model->graph);
    EACH_GRAPH (graph, model)
        EACH_NODE (node, graph)
            if (op_is(node->op, CONVOLVES))
                return false;
    return true;
}

bool transpose_matmuls(Rewriter *rw)
{
    if (rw->is_insisted_on || may_be_decoder(rw->model, rw->arena)) {
        apply_rule(rw, transpose_matmul);
        return true;
    }
    const char *reason =
        "the model is not a decoder: it has neither a KV cache nor causal attention";
    stand_down(rw, reason);
    warn_user(rw, "transposed-matmul is ignored: %s (--only transposed-matmul applies it anyway)",
              reason);
    return true;
}
