/* The weight of a node, whatever its operator: float or quantized, one matrix or a stack of them.
 * Which operand holds what, and where the sizes are found, is one table in weight.c.
 *
 * A weight is N rows of K elements. A MatMul has K inputs and N outputs; an embedding table has N
 * entries of width K. A quantized one stands for
 *
 *     (code - zero point) * scale * global scale
 *
 * with one scale and one zero point for each block of a row.
 *
 * A view repeats what the node says, and checks nothing: the operands need not be constants, nor
 * fit the sizes. It reads no tensor, and holds until the node changes. The node must be typed. */
#pragma once

#include "ir/ir.h"

typedef enum WeightUse {
    WEIGHT_NONE, /* the node has no weight, and all else in the view is zero */
    WEIGHT_MULTIPLIED,
    WEIGHT_LOOKED_UP,
    WEIGHT_DEQUANTIZED, /* for other nodes to read */
} WeightUse;

typedef struct WeightView {
    const Node *node;
    WeightUse use;

    /* Operands; NULL where the operator has none, or the node omits it. */
    Value *data; /* the floats, or the codes */
    Value *scales, *zero_points;
    Value *global_scale; /* a scalar */
    Value *group_index;  /* g_idx: the block of each of the K inputs */
    Value *input_scale;  /* with which the operator quantizes its activations */
    Value *bias;

    bool has_sizes; /* `n` and `k` are known */
    int64_t n, k;
    bool is_transposed; /* `data` is [K, N], as for a plain MatMul */
    bool is_prepacked;  /* `data` is in a layout that only the operator's kernel reads */
    int stack_rank;     /* how many axes come before a matrix's two */
    int64_t stack_size; /* how many matrices those hold; 0 if that is not known */

    bool is_quantized;
    int64_t bits;       /* of a code */
    Dtype code_dtype;   /* of a code; NO_DTYPE for integers of neither 4 nor 8 bits */
    bool is_bit_packed; /* codes and zero points come as bytes, each row padded to a whole one */
    int64_t block_size; /* 0 if there are no blocks */
    int64_t block_axis; /* of `data`, as the node gives it: it may be negative */
    const char *format; /* the name of one in abi/format.h, if the node gives it */
} WeightView;

/* The weight of a node; its first, if it has several. */
WeightView view_weight(const Node *node);
/* A MoE has one stack for each of its experts' projections. Some of those may be omitted. */
int weight_count(const Node *node);
WeightView view_weight_at(const Node *node, int index);

/* As view_weight(), but also for an opaque node, which may lack any operand. See named_op(). */
WeightView view_named_weight(const Node *node);
WeightView view_named_weight_at(const Node *node, int index);

/* For a DequantizeLinear of ONNX or of com.microsoft, even an opaque one. */
WeightView view_dequantizer(const Node *node);

/* The view of the DequantizeLinear that makes a float weight from stored codes, also through the
 * nodes that lowering puts around one. Without such a node, its use is WEIGHT_NONE. */
WeightView view_stored_codes(const WeightView *weight);

static inline bool is_single_matrix(const WeightView *weight)
{
    return weight->has_sizes && weight->stack_rank == 0;
}

/* Whether the node is a MatMul, a Gemm or a FusedMatMul. */
bool is_float_matmul(const WeightView *weight);
/* Whether it is one of ONNX Runtime's MatMuls that take float activations, codes and scales. */
bool is_block_quantized_matmul(const WeightView *weight);
