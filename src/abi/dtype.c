#include "abi/dtype.h"

#include "abi/half.h"
#include "base/text.h"

#include <assert.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are used as ONNX stores them");

typedef struct DtypeInfo {
    const char *name, *onnx_name;
    unsigned bits;
} DtypeInfo;

static const DtypeInfo dtypes[DTYPE_COUNT] = {
    [NO_DTYPE] = {.name = "unknown", .onnx_name = "undefined", .bits = 0},
    [F32] = {.name = "f32", .onnx_name = "float", .bits = 32},
    [U8] = {.name = "u8", .onnx_name = "uint8", .bits = 8},
    [I8] = {.name = "i8", .onnx_name = "int8", .bits = 8},
    [U16] = {.name = "u16", .onnx_name = "uint16", .bits = 16},
    [I16] = {.name = "i16", .onnx_name = "int16", .bits = 16},
    [I32] = {.name = "i32", .onnx_name = "int32", .bits = 32},
    [I64] = {.name = "i64", .onnx_name = "int64", .bits = 64},
    [STRING] = {.name = "string", .onnx_name = "string", .bits = 0},
    [BOOL] = {.name = "bool", .onnx_name = "bool", .bits = 8},
    [F16] = {.name = "f16", .onnx_name = "float16", .bits = 16},
    [F64] = {.name = "f64", .onnx_name = "double", .bits = 64},
    [U32] = {.name = "u32", .onnx_name = "uint32", .bits = 32},
    [U64] = {.name = "u64", .onnx_name = "uint64", .bits = 64},
    [C64] = {.name = "c64", .onnx_name = "complex64", .bits = 64},
    [C128] = {.name = "c128", .onnx_name = "complex128", .bits = 128},
    [BF16] = {.name = "bf16", .onnx_name = "bfloat16", .bits = 16},
    [F8E4M3] = {.name = "f8e4m3", .onnx_name = "float8e4m3fn", .bits = 8},
    [F8E4M3UZ] = {.name = "f8e4m3uz", .onnx_name = "float8e4m3fnuz", .bits = 8},
    [F8E5M2] = {.name = "f8e5m2", .onnx_name = "float8e5m2", .bits = 8},
    [F8E5M2UZ] = {.name = "f8e5m2uz", .onnx_name = "float8e5m2fnuz", .bits = 8},
    [U4] = {.name = "u4", .onnx_name = "uint4", .bits = 4},
    [I4] = {.name = "i4", .onnx_name = "int4", .bits = 4},
    [F4E2M1] = {.name = "f4e2m1", .onnx_name = "float4e2m1", .bits = 4},
    [F8E8M0] = {.name = "f8e8m0", .onnx_name = "float8e8m0", .bits = 8},
    [U2] = {.name = "u2", .onnx_name = "uint2", .bits = 2},
    [I2] = {.name = "i2", .onnx_name = "int2", .bits = 2},
    [F6E2M3] = {.name = "f6e2m3", .onnx_name = "float6e2m3", .bits = 6},
    [F6E3M2] = {.name = "f6e3m2", .onnx_name = "float6e3m2", .bits = 6},
};

static const DtypeInfo *info(Dtype dtype)
{
    return &dtypes[(unsigned)dtype < DTYPE_COUNT ? dtype : NO_DTYPE];
}

unsigned dtype_bits(Dtype dtype)
{
    return info(dtype)->bits;
}

const char *dtype_name(Dtype dtype)
{
    return info(dtype)->name;
}

const char *dtype_onnx_name(Dtype dtype)
{
    return info(dtype)->onnx_name;
}

Dtype dtype_named(const char *name)
{
    for (Dtype dtype = F32; dtype < DTYPE_COUNT; dtype++)
        if (equals(name, dtypes[dtype].name) || equals(name, dtypes[dtype].onnx_name))
            return dtype;
    return NO_DTYPE;
}

bool dtype_is_number(Dtype dtype)
{
    switch (dtype) {
    case BOOL:
    case U8:
    case I8:
    case U16:
    case I16:
    case U32:
    case I32:
    case I64: return true;
    default: return dtype_is_float(dtype);
    }
}

double dtype_epsilon(Dtype dtype)
{
    switch (dtype) {
    case BF16: return 0x1p-7;
    case F16: return 0x1p-10;
    case F32: return 0x1p-23;
    default: return 0x1p-52;
    }
}

Number number_load(Dtype dtype, const void *elements, size_t index)
{
    switch (dtype) {
    case F64: return (Number){.f = ((const double *)elements)[index]};
    case F32: return (Number){.f = ((const float *)elements)[index]};
    case F16: return (Number){.f = f16_to_float(((const uint16_t *)elements)[index])};
    case BF16: return (Number){.f = bf16_to_float(((const uint16_t *)elements)[index])};
    case I64: return (Number){.i = ((const int64_t *)elements)[index]};
    case I32: return (Number){.i = ((const int32_t *)elements)[index]};
    case U32: return (Number){.i = ((const uint32_t *)elements)[index]};
    case I16: return (Number){.i = ((const int16_t *)elements)[index]};
    case U16: return (Number){.i = ((const uint16_t *)elements)[index]};
    case I8: return (Number){.i = ((const int8_t *)elements)[index]};
    case U8: return (Number){.i = ((const uint8_t *)elements)[index]};
    default: assert(dtype == BOOL); return (Number){.i = ((const uint8_t *)elements)[index] != 0};
    }
}

void number_store(Dtype dtype, void *elements, size_t index, Number number)
{
    switch (dtype) {
    case F32: ((float *)elements)[index] = (float)number.f; break;
    case F16: ((uint16_t *)elements)[index] = f16_from_float((float)number.f); break;
    case BF16: ((uint16_t *)elements)[index] = bf16_from_float((float)number.f); break;
    default: {
        /* An f64, or the low bytes of an integer. */
        assert(dtype_is_number(dtype));
        size_t size = dtype_bits(dtype) / 8;
        memcpy((char *)elements + index * size, &number, size);
    }
    }
}

Number number_fit(Dtype dtype, Number number)
{
    switch (dtype) {
    case F32: return (Number){.f = (float)number.f};
    case F16: return (Number){.f = f16_to_float(f16_from_float((float)number.f))};
    case BF16: return (Number){.f = bf16_to_float(bf16_from_float((float)number.f))};
    case I32: return (Number){.i = (int32_t)number.i};
    case U32: return (Number){.i = (uint32_t)number.i};
    case I16: return (Number){.i = (int16_t)number.i};
    case U16: return (Number){.i = (uint16_t)number.i};
    case I8: return (Number){.i = (int8_t)number.i};
    case U8: return (Number){.i = (uint8_t)number.i};
    case BOOL: return (Number){.i = number.i != 0};
    default: return number;
    }
}
