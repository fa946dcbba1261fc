#include "passes/dtype/binary.h"

#include "base/text.h"
#include "eval/evaluate.h"

#include <string.h>

/* Bounds the walk back through the graph, which does not remember where it has been. */
enum { MOST_VISITS = 64 };

typedef struct Search {
    const Decoder *decoder;
    const Extremes *extremes;
    bool trusts_inversion; /* see passes_for_mask() */
    int visits;
} Search;

/* Where a mask only multiplies activations, as in Mamba, only its name tells it from other
 * integers. */
static bool is_mask_input(const Decoder *decoder, const Value *value)
{
    return value == decoder->interface->mask ||
           (value->as_input && !dtype_is_float(value->type.dtype) && strstr(value->name, "mask"));
}

static bool is_binary(Search *search, const Value *value, bool is_inverted);

/* Of the inputs from `first` on. `is_inverted`: the walk has come through a `1 - x` or `x - 1`. */
static bool are_binary(Search *search, const Node *node, int first, bool is_inverted)
{
    for (int i = first; i < node->input_count; i++)
        if (!input(node, i) || !is_binary(search, input(node, i), is_inverted))
            return false;
    return true;
}

static bool is_binary(Search *search, const Value *value, bool is_inverted)
{
    const Node *node = value->producer;
    double number;
    search->visits++;
    if (search->visits > MOST_VISITS)
        return false;
    if (value->type.dtype == BOOL || is_mask_input(search->decoder, value))
        return true;
    if (scalar_of(value, &number))
        return number == 0 || number == 1;
    if (stored_floats(value)) {
        Extremes stored = search->extremes[value->id];
        return stored.largest == 0 || (stored.largest == 1 && stored.smallest == 1);
    }
    if (!node)
        return is_inverted && search->trusts_inversion;
    if (equals(node->type, "OneHot"))
        return true;
    switch (node->op) {
    case OP_Sub:
        is_inverted |= scalar_is(input(node, 0), 1) || scalar_is(input(node, 1), 1);
        return are_binary(search, node, 0, is_inverted);
    case OP_Concat:
    case OP_Max:
    case OP_Min:
    case OP_Mul: return are_binary(search, node, 0, is_inverted);
    case OP_Where: return are_binary(search, node, 1, is_inverted);
    case OP_Cast:
    case OP_CastLike:
    case OP_GatherElements:
    case OP_GatherND:
    case OP_ReduceMax:
    case OP_Trilu: return is_binary(search, input(node, 0), is_inverted);
    default: return only_moves(node->op) && is_binary(search, input(node, 0), is_inverted);
    }
}

bool holds_zeros_and_ones(const Decoder *decoder, const Extremes *extremes, const Value *value)
{
    return is_binary(&(Search){.decoder = decoder, .extremes = extremes}, value, false);
}

bool passes_for_mask(const Decoder *decoder, const Extremes *extremes, const Value *value)
{
    Search search = {.decoder = decoder, .extremes = extremes, .trusts_inversion = true};
    return is_binary(&search, value, false);
}
