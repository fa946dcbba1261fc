/* What a weight is to be stored as, and what its MatMul is to compute in. */
#include "passes/quantize/quantizer.h"

const Assignment *later_of(const Assignment *a, const Assignment *b)
{
    return !a || (b && b->serial > a->serial) ? b : a;
}

const Assignment *assignment_for(const Rewriter *rw, const Value *operand)
{
    const Assignment *found = assignment_of(rw->exclusions, operand);
    const Node *node = operand->tensor ? NULL : operand->producer;
    for (int i = 0; node && i < (node->op == OP_Concat ? node->input_count : 1); i++)
        if (input(node, i))
            found = later_of(found, assignment_for(rw, input(node, i)));
    return found;
}

Encoding encoding_for(const Rewriter *rw, const Value *operand)
{
    const Assignment *assignment = assignment_for(rw, operand);
    return assignment ? assignment->encoding : rw->settings->encoding;
}

/* Where the fast kernels are wrong for a 16-bit type, the MatMul runs in f32 between Casts. */
Dtype matmul_dtype(const Settings *settings, const Format *format, Dtype dtype)
{
    const Target *target = &settings->target;
    bool widens =
        format->kind == AFFINE && may_round_activations(settings) &&
        !result_uses(settings, CAN_SPLIT_K, dtype) && target_can(target, CAN_NBITS_INT8, dtype) &&
        !target_can(target, CAN_NBITS_ACCURACY, dtype) && target_can(target, CAN_MATMUL_NBITS, F32);
    return widens ? F32 : dtype;
}

/* Only our own kernels run the other widths, and in f32 they take scales of any type. bf16 has the
 * range of f32, and is exact enough for so few codes, which suit the scale as it is stored. */
Dtype scale_dtype_for(const Format *format, Dtype dtype)
{
    bool is_ours_alone = format->kind == AFFINE && format->bits != 4 && format->bits != 8;
    return is_ours_alone && dtype == F32 ? BF16 : dtype;
}
