#include "rounding/dynamic.h"

#include "shapes/call.h"

enum { QUANTIZER_SCALE = 1, QUANTIZER_ZERO_POINT = 2, MATMUL_ZERO_POINT = 2 };

bool dynamic_matmul_at(const Node *node, DynamicMatMul *found)
{
    if (node->op != OP_MatMulInteger)
        return false;
    const Node *quantizer = made_by(input(node, 0), OP_DynamicQuantizeLinear);
    const Node *cast = sole_reader(output(node, 0));
    if (!quantizer || input(node, MATMUL_ZERO_POINT) != output(quantizer, QUANTIZER_ZERO_POINT) ||
        !cast || cast->op != OP_Cast)
        return false;
    const Node *mul = sole_reader(output(cast, 0));
    const Value *both_scales = other_factor(mul, output(cast, 0));
    Value *scales = both_scales
                        ? other_factor(both_scales->producer, output(quantizer, QUANTIZER_SCALE))
                        : NULL;
    if (scales)
        *found =
            (DynamicMatMul){.x = input(quantizer, 0), .scales = scales, .result = output(mul, 0)};
    return scales != NULL;
}
