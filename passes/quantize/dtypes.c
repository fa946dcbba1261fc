/* The types that a quantized MatMul computes in. */
#include "passes/quantize/quantizer.h"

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
