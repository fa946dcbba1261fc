/* The built-in table of release 0.1. Users saved it with `rewrite list eps --json` and edited a row
 * or two. The rows that they left as they were are no choice of theirs, and some were wrong. */
#include "target/legacy.h"

#include "target/rows.h"

static const Row rows[] = {
    {"cpu webgpu", CAN_GQA, T32 | T16},
    {"cuda trt-rtx", CAN_GQA, T16 | TB16},
    {"dml", CAN_GQA, T16},
    {"mlx", CAN_GQA, FLOATS},
    {"cpu webgpu", CAN_GQA_PACKED, T32 | T16},
    {"cuda trt-rtx", CAN_GQA_PACKED, FLOATS},
    {"cpu cuda webgpu trt-rtx mlx", CAN_GQA_ROTARY, FLOATS},
    {"cpu cuda webgpu trt-rtx mlx", CAN_GQA_WINDOW, FLOATS},
    {"cpu cuda webgpu trt-rtx mlx", CAN_GQA_SOFTCAP, FLOATS},
    {"cpu cuda webgpu", CAN_GQA_SINK, FLOATS},
    {"cuda webgpu", CAN_GQA_NORMS, FLOATS, VERSION(1, 30)},
    {"cuda", CAN_TRANSPOSED_MATMUL, ALL_FLOATS},
    {"cpu dml webgpu openvino", CAN_LAYER_NORM, T32 | T16},
    {"cuda trt-rtx mlx onnx-standard", CAN_LAYER_NORM, FLOATS},
    {"cpu dml webgpu openvino", CAN_RMS_NORM, T32 | T16},
    {"cuda trt-rtx mlx onnx-standard", CAN_RMS_NORM, FLOATS},
    {"cpu dml webgpu openvino", CAN_EARLY_NORMS, T32 | T16},
    {"cuda", CAN_EARLY_NORMS, FLOATS},
    {"cpu dml webgpu", CAN_SKIP_NORM, T32 | T16},
    {"mlx", CAN_SKIP_NORM, FLOATS},
    {"cuda", CAN_SKIP_NORM, T32 | TB16},
    {"cuda", CAN_SKIP_NORM, T16, VERSION(1, 30)},
    {"cpu", CAN_GELU, T32},
    {"webgpu openvino", CAN_GELU, T32 | T16},
    {"cuda trt-rtx mlx onnx-standard", CAN_GELU, FLOATS},
    {"cpu", CAN_MS_GELU, T32},
    {"dml webgpu", CAN_MS_GELU, T32 | T16},
    {"cuda", CAN_MS_GELU, FLOATS},
    {"cpu dml webgpu openvino qnn", CAN_MATMUL, T32 | T16},
    {"cuda trt-rtx mlx onnx-standard", CAN_MATMUL, FLOATS},
    {"cpu dml webgpu openvino", CAN_ATTENTION, T32 | T16},
    {"cuda trt-rtx mlx onnx-standard", CAN_ATTENTION, FLOATS},
    {"cpu dml webgpu openvino", CAN_ROTARY, T32 | T16},
    {"cuda trt-rtx mlx onnx-standard", CAN_ROTARY, FLOATS},
    {"cpu", CAN_TENSOR_SCATTER, T32 | T16, VERSION(1, 26)},
    {"cuda", CAN_TENSOR_SCATTER, FLOATS, VERSION(1, 30)},
    {"dml webgpu openvino", CAN_TENSOR_SCATTER, T32 | T16},
    {"trt-rtx mlx onnx-standard", CAN_TENSOR_SCATTER, FLOATS},
    {"cpu dml", CAN_FUSED_MATMUL, T32 | T16},
    {"cuda", CAN_FUSED_MATMUL, ALL_FLOATS},
    {"cpu dml webgpu openvino", CAN_MATMUL_NBITS, T32 | T16},
    {"cuda trt-rtx mlx", CAN_MATMUL_NBITS, FLOATS},
    {"cpu", CAN_NBITS_INT8, T32 | T16},
    {"cuda", CAN_MATMUL_FP4, T16 | TB16, VERSION(1, 30)},
    {"cuda", CAN_MATMUL_FP8, T16 | TB16, VERSION(1, 30)},
    {"cpu webgpu", CAN_GATHER_QUANTIZED, T32 | T16},
    {"cuda", CAN_GATHER_QUANTIZED, FLOATS, VERSION(1, 30)},
    {"cpu cuda dml webgpu trt-rtx mlx openvino qnn onnx-standard", CAN_DEQUANTIZE,
     DTYPE_BIT(U4) | DTYPE_BIT(U8)},
    {"cpu onnx-standard", CAN_DEQUANTIZE, DTYPE_BIT(F8E4M3)},
    {"onnx-standard", CAN_DEQUANTIZE, DTYPE_BIT(F4E2M1)},
    {"cuda", CAN_FP8_CACHE, T16 | TB16, VERSION(1, 30)},
    {"cpu webgpu", CAN_GQA_COMPUTED_TOTAL, T32 | T16},
    {"cpu dml webgpu", CAN_MS_OTHER, T32 | T16},
    {"cuda", CAN_MS_OTHER, FLOATS},
    {"cpu", CAN_SPLIT_K, FLOATS},
    {"cuda", CAN_SPLIT_K, T16 | TB16},
    {"cpu cuda", CAN_ROUTER, T16 | TB16},
};

Table legacy_table(Arena *arena)
{
    Table table = {.arena = arena};
    apply_rows(&table, rows, COUNT(rows), GRANT);
    return table;
}
