/* Initializers with the same type, shape and bits become one. Few bytes are read unless there are
 * such: tensors are told apart by a sample first, and by a digest only if their samples agree. */
#include "passes/passes.h"

#include "ir/classify.h"
#include "target/needs.h"
#include "weights/compare.h"

enum { CHEAP_BYTES = 16 << 10 };

/* A sample of a large quantized weight takes whole rows to be quantized. */
static bool is_costly(const Tensor *tensor)
{
    if (tensor->recipe == RECIPE_VIEW)
        return is_costly(tensor->viewed);
    return tensor->recipe == RECIPE_MEMBER && tensor->member.family->members[0]->size > CHEAP_BYTES;
}

/* Whether its readers could take the weight from an outer graph. */
static bool may_move_out(const Rewriter *rw, const Value *weight)
{
    EACH_USE (use, weight) {
        if (!use->node || named_op(use->node) != OP_MatMulNBits)
            continue;
        NbitsForm form = nbits_form(use->node);
        if (form.rounds_activations &&
            !target_can(&rw->settings->target, CAN_NBITS_OUTER_SCALES, form.dtype))
            return false;
    }
    return true;
}

/* Merges `value` with the one under `key` if they are equal, or else puts it there if that is free.
 */
static bool share_under(Rewriter *rw, Map *seen, uint64_t key, Value *value, bool *is_settled)
{
    void **slot = map_slot(seen, &key, sizeof key);
    Value *known = *slot;
    *is_settled = !known || !encloses(known->graph, value->graph) ||
                  (known->graph != value->graph && !may_move_out(rw, value));
    if (*is_settled) {
        *slot = value;
        return true;
    }
    if (!tensors_equal(known->tensor, value->tensor, &rw->settings->workers, is_settled, rw->err))
        return false;
    if (*is_settled) {
        replace_value(value, known);
        rw->tally->taken++;
    }
    return true;
}

bool share_weights(Rewriter *rw)
{
    Map by_sample = {.arena = rw->arena}, by_digest = {.arena = rw->arena};
    EACH_GRAPH (graph, rw->model) {
        EACH (value, graph->initializers) {
            const Tensor *tensor = constant_of(*value);
            if (!tensor || !dtype_bits(tensor->dtype) || !(*value)->uses ||
                is_graph_output(*value) || is_costly(tensor))
                continue;
            uint64_t sample, digest;
            bool is_settled;
            if (!tensor_fingerprint(tensor, &sample, rw->err) ||
                !share_under(rw, &by_sample, sample, *value, &is_settled))
                return false;
            if (!is_settled && (!tensor_digest(tensor, &digest, rw->err) ||
                                !share_under(rw, &by_digest, sample ^ digest, *value, &is_settled)))
                return false;
        }
    }
    return true;
}
