#include "passes/dtype/flags.h"

#include "base/text.h"
#include "eval/evaluate.h"

#include <string.h>

enum { MOST_VISITS = 64 };

typedef struct Search {
    const Decoder *decoder;
    const Extremes *extremes;
    bool trusts_inversion;
    int visits;
} Search;

static bool is_one(const Value *value)
{
    double number;
    return scalar_of(value, &number) && number == 1;
}

/* Where a mask only multiplies activations, as in Mamba, nothing but its name tells it from counts.
 */
static bool is_mask_input(const Decoder *decoder, const Value *value)
{
    return value == decoder->mask ||
           (value->as_input && !dtype_is_float(value->type.dtype) && strstr(value->name, "mask"));
}

static bool is_flags(Search *search, const Value *value, bool is_inverted);

static bool are_flags(Search *search, const Node *node, int first, bool is_inverted)
{
    for (int i = first; i < node->input_count; i++)
        if (!input(node, i) || !is_flags(search, input(node, i), is_inverted))
            return false;
    return true;
}

static bool is_flags(Search *search, const Value *value, bool is_inverted)
{
    const Node *node = value->producer;
    double number;
    if (++search->visits > MOST_VISITS)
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
        is_inverted |= is_one(input(node, 0)) || is_one(input(node, 1));
        return are_flags(search, node, 0, is_inverted);
    case OP_Concat:
    case OP_Max:
    case OP_Min:
    case OP_Mul: return are_flags(search, node, 0, is_inverted);
    case OP_Where: return are_flags(search, node, 1, is_inverted);
    case OP_Cast:
    case OP_CastLike:
    case OP_GatherElements:
    case OP_GatherND:
    case OP_ReduceMax:
    case OP_Trilu: return is_flags(search, input(node, 0), is_inverted);
    default: return only_moves(node->op) && is_flags(search, input(node, 0), is_inverted);
    }
}

bool holds_flags(const Decoder *decoder, const Extremes *extremes, const Value *value)
{
    return is_flags(&(Search){.decoder = decoder, .extremes = extremes}, value, false);
}

bool passes_for_mask(const Decoder *decoder, const Extremes *extremes, const Value *value)
{
    Search search = {.decoder = decoder, .extremes = extremes, .trusts_inversion = true};
    return is_flags(&search, value, false);
}
