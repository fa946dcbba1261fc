#include "model/casts.h"

Value *unreshaped(Value *value)
{
    while (value->producer && op_is(value->producer->op, RESHAPES))
        value = input(value->producer, 0);
    return value;
}

Value *uncast(Value *value)
{
    Value *source = before_casts(unreshaped(value));
    return source == value ? value : uncast(source);
}

Value *before_casts(Value *value)
{
    while (made_by(value, OP_Cast) && dtype_is_float(value->type.dtype) &&
           dtype_is_float(input(value->producer, 0)->type.dtype))
        value = input(value->producer, 0);
    return value;
}
