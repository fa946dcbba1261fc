#include "eval/scalar.h"

#include <math.h>

/* The remainder with the sign of the divisor. */
static double floor_mod(double a, double b)
{
    double rest = fmod(a, b);
    if (rest == 0)
        return copysign(0, b);
    return (rest < 0) == (b < 0) ? rest : rest + b;
}

static Number float_result(const Node *node, Op op, double a, double b)
{
    switch (op) {
    case OP_Add: return real_number(a + b);
    case OP_Sub: return real_number(a - b);
    case OP_Mul: return real_number(a * b);
    case OP_Div: return real_number(a / b);
    case OP_Mod: return real_number(attr_int(node, "fmod", 0) ? fmod(a, b) : floor_mod(a, b));
    case OP_Pow: return real_number(pow(a, b));
    case OP_Max: return real_number(isnan(a) || a > b ? a : b);
    case OP_Min: return real_number(isnan(a) || a < b ? a : b);
    case OP_Equal: return (Number){.i = a == b};
    case OP_Less: return (Number){.i = a < b};
    case OP_LessOrEqual: return (Number){.i = a <= b};
    case OP_Greater: return (Number){.i = a > b};
    case OP_GreaterOrEqual: return (Number){.i = a >= b};
    case OP_IsNaN: return (Number){.i = isnan(a) != 0};
    case OP_Abs: return real_number(fabs(a));
    case OP_Sign: return real_number(a == 0 || isnan(a) ? a : copysign(1, a));
    case OP_Neg: return real_number(-a);
    case OP_Relu: return real_number(a < 0 ? 0 : a);
    case OP_Reciprocal: return real_number(1 / a);
    case OP_Sqrt: return real_number(sqrt(a));
    case OP_Exp: return real_number(exp(a));
    case OP_Log: return real_number(log(a));
    case OP_Cos: return real_number(cos(a));
    case OP_Sin: return real_number(sin(a));
    case OP_Tanh: return real_number(tanh(a));
    case OP_Floor: return real_number(floor(a));
    case OP_Ceil:
    default: return real_number(ceil(a));
    }
}

/* With fmod = 1 the remainder has the dividend's sign, and ONNX Runtime takes it in doubles. */
static bool integer_mod(int64_t a, int64_t b, bool is_fmod, int64_t *result)
{
    if (b == 0 || a == INT64_MIN || (is_fmod && !(fits_double(a) && fits_double(b))))
        return false;
    *result = a % b;
    if (!is_fmod && *result != 0 && (*result < 0) != (b < 0))
        *result += b;
    return true;
}

/* Booleans are the integers 0 and 1. */
static bool integer_result(const Node *node, Op op, int64_t a, int64_t b, int64_t *result)
{
    switch (op) {
    case OP_Add: return !__builtin_add_overflow(a, b, result);
    case OP_Sub: return !__builtin_sub_overflow(a, b, result);
    case OP_Mul: return !__builtin_mul_overflow(a, b, result);
    case OP_Neg: return !__builtin_sub_overflow(0, a, result);
    case OP_Sign: *result = (a > 0) - (a < 0); return true;
    case OP_Abs: return !__builtin_mul_overflow(a, a < 0 ? -1 : 1, result);
    case OP_Div:
        if (b == 0 || a == INT64_MIN)
            return false;
        *result = a / b;
        break;
    case OP_Mod: return integer_mod(a, b, attr_int(node, "fmod", 0), result);
    case OP_Max: *result = MAX(a, b); break;
    case OP_Min: *result = MIN(a, b); break;
    case OP_Relu: *result = MAX(a, 0); break;
    case OP_Equal: *result = a == b; break;
    case OP_Less: *result = a < b; break;
    case OP_LessOrEqual: *result = a <= b; break;
    case OP_Greater: *result = a > b; break;
    case OP_GreaterOrEqual: *result = a >= b; break;
    case OP_And: *result = a && b; break;
    case OP_Or: *result = a || b; break;
    case OP_Xor: *result = a != b; break;
    case OP_Not: *result = !a; break;
    default: return false;
    }
    return true;
}

bool apply_scalar(const Step *step, Op op, Dtype dtype, Number *a, Number b)
{
    if (!dtype_is_float(dtype))
        return integer_result(step->call.node, op, a->i, b.i, &a->i);
    *a = float_result(step->call.node, op, a->f, b.f);
    return true;
}

bool add_in_order(const Step *step, Number *total, Number term)
{
    Dtype dtype = step->in[0]->dtype;
    if (!apply_scalar(step, OP_Add, dtype, total, term))
        return false;
    *total = number_fit(accumulator_dtype(dtype), *total);
    return true;
}
