/* Weights keep, or get back, the checkpoint's [out, in] layout. */
#include "passes/passes.h"

#include "attention/mask.h"
#include "engine/build.h"
#include "model/projection.h"
#include "weights/compare.h"
#include "weights/rearrange.h"

static bool swaps_last_two_axes(const Node *transpose)
{
    int64_t perm[MAX_RANK];
    int rank = input(transpose, 0)->type.rank;
    if (rank < 2 || !perm_of((Call){.node = transpose}, perm))
        return false;
    for (int i = 0; i < rank; i++)
        if (perm[i] != (i < rank - 2 ? i : 2 * rank - 3 - i))
            return false;
    return true;
}

static bool is_lookup_table(const Value *value)
{
    EACH_USE (use, value)
        if (use->node && use->node->op == OP_Gather && use_index(use) == 0)
            return constant_of(value);
    return false;
}

/* The turned weight; or the embedding, if the exporter stored a transposed copy of that. */
static Value *emit_transposed(Rewriter *rw, const Value *weight, bool *failed)
{
    const Tensor *transposed = tensor_matrix_transpose(&rw->model->arena, weight_of(weight));
    for (const Graph *graph = rw->root->graph; graph;
         graph = graph->owner ? graph->owner->graph : NULL) {
        EACH (table, graph->initializers) {
            bool equal = false;
            if ((*table)->tensor->size == transposed->size && is_lookup_table(*table))
                *failed |= !tensors_equal((*table)->tensor, transposed, &rw->settings->workers,
                                          &equal, rw->err);
            if (equal)
                return *table;
        }
    }
    return emit_weight(rw, arena_printf(rw->arena, "%s_T", weight->name), transposed);
}

/* x @ transpose(w)  =>  FusedMatMul<transB = 1>(x, w)
 * x @ w             =>  FusedMatMul<transB = 1>(x, w turned)
 * A Gemm has its own transB. */
static bool transpose_matmul(Rewriter *rw, bool *failed)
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

    weight = transpose ? weight : emit_transposed(rw, weight, failed);
    if (node->op == OP_MatMul)
        return replace(output(node, 0),
                       emit(rw, OP_FusedMatMul, IN(input(node, 0), weight), ATTRS(INT(transB, 1))));
    set_input(node, 1, weight);
    set_attr(node, (Attr)INT(transB, 1));
    return true;
}

/* Caches come in more layouts than the gqa pass takes. */
static bool is_state(const Value *value)
{
    EACH_USE (use, value)
        if (use->node && use->node->op == OP_Concat && use_index(use) == 0 &&
            value->type.rank >= 3 && is_graph_output(output(use->node, 0)))
            return true;
    return is_cache_input(value);
}

static bool attends_causally(Rewriter *rw, Decoder *decoder)
{
    EACH (value, rw->model->graph->inputs)
        if (decoder->attentions.count
                ? is_state(*value)
                : model_attends_in_functions(rw->model) && (*value)->type.rank == 4 &&
                      rw->model->graph->outputs.count > 2)
            return true;
    if (decoder->tokens)
        assume_calling_convention(rw->model, decoder);
    bool is_causal = false;
    EACH (attention, decoder->attentions)
        is_causal = is_causal || attention->node->op == OP_GroupQueryAttention ||
                    (decoder->tokens && hides_the_future(decoder, attention, rw->arena));
    infer_shapes(rw->model);
    return is_causal;
}

/* A graph with neither attention nor convolutions may be a part of a decoder. */
static bool may_be_decoder(Rewriter *rw)
{
    Decoder decoder = find_decoder(rw->model, rw->arena);
    bool is_other_kind = decoder.attentions.count || model_attends_in_functions(rw->model);
    EACH_GRAPH (graph, rw->model)
        EACH_NODE (node, graph)
            is_other_kind |= op_is(node->op, CONVOLVES);
    return !is_other_kind || attends_causally(rw, &decoder);
}

static bool transpose_all(Rewriter *rw)
{
    bool failed = false;
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            rw->root = node;
            rw->tally->taken += transpose_matmul(rw, &failed);
        }
    }
    return !failed;
}

bool transpose_matmuls(Rewriter *rw)
{
    if (!rw->is_insisted_on && !may_be_decoder(rw)) {
        rw->tally->idle =
            "the model is not a decoder: it has neither a key/value cache nor causal attention";
        add_warning(rw->ledger,
                    "transposed-matmul is ignored: %s (--only transposed-matmul insists)",
                    rw->tally->idle);
        return true;
    }
    return transpose_all(rw);
}

/* Folding makes plain weights of what was none, such as a Concat along the inputs. */
bool transpose_folded_matmuls(Rewriter *rw)
{
    Tally before = *rw->tally;
    bool ok = transpose_all(rw);
    /* The first stage has accounted for the products that stay. */
    rw->tally->already = before.already;
    rw->tally->left.count = before.left.count;
    return ok;
}
