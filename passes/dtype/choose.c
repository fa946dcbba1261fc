/* Each node that computes on activations gets the new type. Norm statistics get f32. Masks, rotary
 * angles and unknown operators keep their types, unless f32 is wanted. */
#include "dtype/choose.h"

#include "analysis/decoder.h"
#include "analysis/evaluate.h"
#include "analysis/projection.h"
#include "analysis/router.h"
#include "base/text.h"

static bool is_statistic(const Decoder *decoder, const bool *statistics, const Node *node,
                         bool *reads_one)
{
    bool all = true, narrows = node->op == OP_Cast && output(node, 0)->type.dtype != F32;
    for (int i = 0; op_is(node->op, MAPS | BROADCASTS) && !narrows && i < node->input_count; i++) {
        const Value *x = input(node, i);
        bool is_one = x && x->producer && statistics[x->producer->id];
        *reads_one |= is_one;
        all &= is_one || !is_activation(decoder, x);
    }
    return node->op == OP_ReduceMean || node->op == OP_ReduceSum || (*reads_one && all);
}

static bool squares_for_statistic(const Node *node)
{
    const Node *reader = sole_reader(output(node, 0));
    return (node->op == OP_Pow || (node->op == OP_Mul && input(node, 0) == input(node, 1))) &&
           reader && op_is(reader->op, REDUCES);
}

/* For bf16x3-router: an f32 router stays so, up to its choice of experts. */
static void keep_routers(Rewriter *rw, Nodes nodes, Dtype *wanted)
{
    EACH (node, nodes) {
        Nodes path = {0};
        Projection router;
        bool is_f32 =
            (*node)->op == OP_RouterMatMul ||
            (rw->settings->wants_router &&
             target_can(&rw->settings->target, CAN_ROUTER, rw->settings->dtype) &&
             projection_at(*node, &router) && router.weight && router.weight->dtype == F32);
        if (!is_f32 || !chooses_experts(output(*node, 0), rw->arena, &path))
            continue;
        PUSH(rw->arena, &path, *node);
        EACH (step, path)
            wanted[(*step)->id] = wanted[(*step)->id] ? F32 : NO_DTYPE;
    }
}

Dtype *choose_types(Rewriter *rw, Nodes nodes)
{
    Dtype asked = rw->settings->dtype, *wanted = NEW(rw->arena, Dtype, rw->model->nodes.count);
    Decoder decoder = find_decoder(rw->model, rw->arena);
    bool *statistics = NEW(rw->arena, bool, rw->model->nodes.count);
    EACH (each, nodes) {
        const Node *node = *each;
        bool reads_one = false;
        if (node->op == OP_QuantizedMatMul && input(node, 0)->type.dtype != asked)
            add_warning(rw->ledger, "--dtype leaves the products of split-k as they are, between "
                                    "Casts; start from the model that this one was made from");
        if (!op_inputs(node->op) || has_subgraphs(node) || node->op == OP_DequantizeLinear ||
            equals(node->domain, OWN_DOMAIN) || op_is(node->op, MEASURES) ||
            (!is_activation(&decoder, output(node, 0)) &&
             (asked != F32 || node->op == OP_ConstantOfShape)))
            continue;
        statistics[node->id] = is_statistic(&decoder, statistics, node, &reads_one);
        wanted[node->id] =
            statistics[node->id] || reads_one || squares_for_statistic(node) ? F32 : asked;
    }
    keep_routers(rw, nodes, wanted);
    /* What only lays out a weight, or only widens for a statistic, goes with its readers. */
    for (size_t i = nodes.count; i--;) {
        const Node *node = nodes.at[i];
        bool widens = node->op == OP_Cast && wanted[node->id] && output(node, 0)->type.dtype == F32;
        bool follows =
            widens || (only_moves(node->op) && node->output_count == 1 &&
                       !sources_of(&decoder.flow, output(node, 0)) && constant_of(input(node, 0)));
        Dtype dtype = widens ? F32 : asked;
        for (const Use *use = follows ? output(node, 0)->uses : NULL; use; use = use->next)
            follows &=
                use->node && (wanted[use->node->id] == dtype || op_is(use->node->op, MEASURES));
        wanted[node->id] = follows ? dtype : wanted[node->id];
    }
    return wanted;
}
