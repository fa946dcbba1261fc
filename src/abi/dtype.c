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
    [NO_DTYPE] = {"unknown", "undefined", 0},
    [F32] = {"f32", "float", 32},
    [U8] = {"u8", "uint8", 8},
    [I8] = {"i8", "int8", 8},
    [U16] = {"u16", "uint16", 16},
    [I16] = {"i16", "int16", 16},
    [I32] = {"i32", "int32", 32},
    [I64] = {"i64", "int64", 64},
    [STRING] = {"string", "string", 0},
    [BOOL] = {"bool", "bool", 8},
    [F16] = {"f16", "float16", 16},
    [F64] = {"f64", "double", 64},
    [U32] = {"u32", "uint32", 32},
    [U64] = {"u64", "uint64", 64},
    [C64] = {"c64", "complex64", 64},
    [C128] = {"c128", "complex128", 128},
    [BF16] = {"bf16", "bfloat16", 16},
    [F8E4M3] = {"f8e4m3", "float8e4m3fn", 8},
    [F8E4M3UZ] = {"f8e4m3uz", "float8e4m3fnuz", 8},
    [F8E5M2] = {"f8e5m2", "float8e5m2", 8},
    [F8E5M2UZ] = {"f8e5m2uz", "float8e5m2fnuz", 8},
    [U4] = {"u4", "uint4", 4},
    [I4] = {"i4", "int4", 4},
    [F4E2M1] = {"f4e2m1", "float4e2m1", 4},
    [F8E8M0] = {"f8e8m0", "float8e8m0", 8},
    [U2] = {"u2", "uint2", 2},
    [I2] = {"i2", "int2", 2},
    [F6E2M3] = {"f6e2m3", "float6e2m3", 6},
    [F6E3M2] = {"f6e3m2", "float6e3m2", 6},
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
    return dtype_is_float(dtype) || (dtype >= U8 && dtype <= I64) || dtype == BOOL || dtype == U32;
}

double dtype_epsilon(Dtype dtype)
{
    return dtype == BF16 ? 0x1p-7 : dtype == F16 ? 0x1p-10 : dtype == F32 ? 0x1p-23 : 0x1p-52;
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
