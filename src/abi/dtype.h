/* Element types, numbered as ONNX's TensorProto.DataType, and access to single elements. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum Dtype {
    NO_DTYPE,
    F32,
    U8,
    I8,
    U16,
    I16,
    I32,
    I64,
    STRING,
    BOOL,
    F16,
    F64,
    U32,
    U64,
    C64,
    C128,
    BF16,
    F8E4M3,
    F8E4M3UZ,
    F8E5M2,
    F8E5M2UZ,
    U4,
    I4,
    F4E2M1,
    F8E8M0,
    U2,
    I2,
    F6E2M3,
    F6E3M2,
    DTYPE_COUNT,
} Dtype;

/* 0 for strings and for types newer than this program. */
unsigned dtype_bits(Dtype dtype);
/* As options and reports spell it: "f16". */
const char *dtype_name(Dtype dtype);
/* As ONNX text spells it: "float16". */
const char *dtype_onnx_name(Dtype dtype);
/* The type with either name, or NO_DTYPE. */
Dtype dtype_named(const char *name);

/* The float types that operators compute in, so not FP8, FP6 or FP4. */
static inline bool dtype_is_float(Dtype dtype)
{
    return dtype == F32 || dtype == F16 || dtype == BF16 || dtype == F64;
}

/* f32, f16 or bf16. */
static inline bool is_convertible(Dtype dtype)
{
    return dtype_is_float(dtype) && dtype != F64;
}

/* Whether `dtype` is `precision` or a wider float type, so that a Cast to it loses nothing. */
static inline bool keeps_precision(Dtype dtype, Dtype precision)
{
    return dtype == precision ||
           (dtype_is_float(dtype) && dtype_bits(dtype) > dtype_bits(precision));
}

static inline bool dtype_is_index(Dtype dtype)
{
    return dtype == I64 || dtype == I32;
}

/* Whether a Number holds every value of the type. */
bool dtype_is_number(Dtype dtype);
/* The distance from 1 to the next larger value of a float type. */
double dtype_epsilon(Dtype dtype);

/* The less precise of a float type and any other type, which counts only if it is a float. */
static inline Dtype coarser_float(Dtype a, Dtype b)
{
    return dtype_is_float(b) && dtype_epsilon(b) > dtype_epsilon(a) ? b : a;
}

/* One element: `f` for float types, `i` for integers and bool. */
typedef union Number {
    int64_t i;
    double f;
} Number;

/* Both need dtype_is_number(dtype), and aligned elements. */
Number number_load(Dtype dtype, const void *elements, size_t index);
void number_store(Dtype dtype, void *elements, size_t index, Number number);
/* What storing and loading would give: floats round to nearest even, and integers wrap. */
Number number_fit(Dtype dtype, Number number);
