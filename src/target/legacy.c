/* The built-in table of release 0.1. Users saved it with `rewrite list eps --json` and edited a row
 * or two. The rows that they left as they were are no choice of theirs, and some were wrong.
 * This is a frozen copy: do not correct it. */
#include "target/legacy.h"

#include "target/rows.h"

static const Row rows[] = {
    {"cpu webgpu", CAN_GQA, IN_F32 | IN_F16, ALWAYS},
    {"cuda trt-rtx", CAN_GQA, IN_F16 | IN_BF16, ALWAYS},
    {"dml", CAN_GQA, IN_F16, ALWAYS},
    {"mlx", CAN_GQA, FLOATS, ALWAYS},
    {"cpu webgpu", CAN_GQA_PACKED, IN_F32 | IN_F16, ALWAYS},
    {"cuda trt-rtx", CAN_GQA_PACKED, FLOATS, ALWAYS},
    {"cpu cuda webgpu trt-rtx mlx", CAN_GQA_ROTARY, FLOATS, ALWAYS},
    {"cpu cuda webgpu trt-rtx mlx", CAN_GQA_WINDOW, FLOATS, ALWAYS},
    {"cpu cuda webgpu trt-rtx mlx", CAN_GQA_SOFTCAP, FLOATS, ALWAYS},
    {"cpu cuda webgpu", CAN_GQA_SINK, FLOATS, ALWAYS},
    {"cuda webgpu", CAN_GQA_NORMS, FLOATS, VERSION(1, 30)},
    {"cuda", CAN_TRANSPOSED_MATMUL, ALL_FLOATS, ALWAYS},
    {"cpu dml webgpu openvino", CAN_LAYER_NORM, IN_F32 | IN_F16, ALWAYS},
    {"cuda trt-rtx mlx onnx-standard", CAN_LAYER_NORM, FLOATS, ALWAYS},
    {"cpu dml webgpu openvino", CAN_RMS_NORM, IN_F32 | IN_F16, ALWAYS},
    {"cuda trt-rtx mlx onnx-standard", CAN_RMS_NORM, FLOATS, ALWAYS},
    {"cpu dml webgpu openvino", CAN_EARLY_NORMS, IN_F32 | IN_F16, ALWAYS},
    {"cuda", CAN_EARLY_NORMS, FLOATS, ALWAYS},
    {"cpu dml webgpu", CAN_SKIP_NORM, IN_F32 | IN_F16, ALWAYS},
    {"mlx", CAN_SKIP_NORM, FLOATS, ALWAYS},
    {"cuda", CAN_SKIP_NORM, IN_F32 | IN_BF16, ALWAYS},
    {"cuda", CAN_SKIP_NORM, IN_F16, VERSION(1, 30)},
    {"cpu", CAN_GELU, IN_F32, ALWAYS},
    {"webgpu openvino", CAN_GELU, IN_F32 | IN_F16, ALWAYS},
    {"cuda trt-rtx mlx onnx-standard", CAN_GELU, FLOATS, ALWAYS},
    {"cpu", CAN_MS_GELU, IN_F32, ALWAYS},
    {"dml webgpu", CAN_MS_GELU, IN_F32 | IN_F16, ALWAYS},
    {"cuda", CAN_MS_GELU, FLOATS, ALWAYS},
    {"cpu dml webgpu openvino qnn", CAN_MATMUL, IN_F32 | IN_F16, ALWAYS},
    {"cuda trt-rtx mlx onnx-standard", CAN_MATMUL, FLOATS, ALWAYS},
    {"cpu dml webgpu openvino", CAN_ATTENTION, IN_F32 | IN_F16, ALWAYS},
    {"cuda trt-rtx mlx onnx-standard", CAN_ATTENTION, FLOATS, ALWAYS},
    {"cpu dml webgpu openvino", CAN_ROTARY, IN_F32 | IN_F16, ALWAYS},
    {"cuda trt-rtx mlx onnx-standard", CAN_ROTARY, FLOATS, ALWAYS},
    {"cpu", CAN_TENSOR_SCATTER, IN_F32 | IN_F16, VERSION(1, 26)},
    {"cuda", CAN_TENSOR_SCATTER, FLOATS, VERSION(1, 30)},
    {"dml webgpu openvino", CAN_TENSOR_SCATTER, IN_F32 | IN_F16, ALWAYS},
    {"trt-rtx mlx onnx-standard", CAN_TENSOR_SCATTER, FLOATS, ALWAYS},
    {"cpu dml", CAN_FUSED_MATMUL, IN_F32 | IN_F16, ALWAYS},
    {"cuda", CAN_FUSED_MATMUL, ALL_FLOATS, ALWAYS},
    {"cpu dml webgpu openvino", CAN_MATMUL_NBITS, IN_F32 | IN_F16, ALWAYS},
    {"cuda trt-rtx mlx", CAN_MATMUL_NBITS, FLOATS, ALWAYS},
    {"cpu", CAN_NBITS_INT8, IN_F32 | IN_F16, ALWAYS},
    {"cuda", CAN_MATMUL_FP4, IN_F16 | IN_BF16, VERSION(1, 30)},
    {"cuda", CAN_MATMUL_FP8, IN_F16 | IN_BF16, VERSION(1, 30)},
    {"cpu webgpu", CAN_GATHER_QUANTIZED, IN_F32 | IN_F16, ALWAYS},
    {"cuda", CAN_GATHER_QUANTIZED, FLOATS, VERSION(1, 30)},
    {"cpu cuda dml webgpu trt-rtx mlx openvino qnn onnx-standard", CAN_DEQUANTIZE,
     DTYPE_BIT(U4) | DTYPE_BIT(U8), ALWAYS},
    {"cpu onnx-standard", CAN_DEQUANTIZE, DTYPE_BIT(F8E4M3), ALWAYS},
    {"onnx-standard", CAN_DEQUANTIZE, DTYPE_BIT(F4E2M1), ALWAYS},
    {"cuda", CAN_FP8_CACHE, IN_F16 | IN_BF16, VERSION(1, 30)},
    {"cpu webgpu", CAN_GQA_COMPUTED_TOTAL, IN_F32 | IN_F16, ALWAYS},
    {"cpu dml webgpu", CAN_MS_OTHER, IN_F32 | IN_F16, ALWAYS},
    {"cuda", CAN_MS_OTHER, FLOATS, ALWAYS},
    {"cpu", CAN_SPLIT_K, FLOATS, ALWAYS},
    {"cuda", CAN_SPLIT_K, IN_F16 | IN_BF16, ALWAYS},
    {"cpu cuda", CAN_ROUTER, IN_F16 | IN_BF16, ALWAYS},
};

Table legacy_table(Arena *arena)
{
    Table table = {.arena = arena};
    apply_rows(&table, rows, COUNT(rows), GRANT);
    return table;
}
