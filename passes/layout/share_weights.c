/* share-weights: initializers with the same type, shape and bits become one. Few bytes are read
 * unless there are such: tensors are told apart by a sample first, and by a digest only if their
 * samples agree. */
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

typedef enum Outcome { SETTLED, DIFFERS, FAILED } Outcome;

/* Merges `value` with the weight under `key` if they are equal. If there is none that it could be
 * merged with, it goes under the key itself. */
static Outcome share_under(Rewriter *rw, Map *seen, uint64_t key, Value *value)
{
    void **slot = map_slot(seen, &key, sizeof key);
    Value *known = *slot;
    if (!known || !encloses(known->graph, value->graph) ||
        (known->graph != value->graph && !may_move_out(rw, value))) {
        *slot = value;
        return SETTLED;
    }
    bool equal;
    if (!tensors_equal(known->tensor, value->tensor, &rw->settings->workers, &equal, rw->err))
        return FAILED;
    if (!equal)
        return DIFFERS;
    replace_value(value, known);
    count_taken(rw, 1);
    return SETTLED;
}

/* The weights seen so far. */
typedef struct Seen {
    Map by_sample, by_digest;
} Seen;

static bool share_weight(Rewriter *rw, Seen *seen, Value *value)
{
    const Tensor *tensor = constant_of(value);
    if (!tensor || dtype_bits(tensor->dtype) == 0 || !is_used(value) || is_graph_output(value) ||
        is_costly(tensor))
        return true;
    uint64_t sample, digest;
    if (!tensor_fingerprint(tensor, &sample, rw->err))
        return false;
    Outcome outcome = share_under(rw, &seen->by_sample, sample, value);
    if (outcome == DIFFERS) {
        if (!tensor_digest(tensor, &digest, rw->err))
            return false;
        outcome = share_under(rw, &seen->by_digest, sample ^ digest, value);
    }
    return outcome != FAILED;
}

bool share_weights(Rewriter *rw)
{
    Seen seen = {.by_sample = {.arena = rw->arena}, .by_digest = {.arena = rw->arena}};
    EACH_GRAPH (graph, rw->model)
        EACH (value, graph->initializers)
            if (!share_weight(rw, &seen, *value))
                return false;
    return true;
}
