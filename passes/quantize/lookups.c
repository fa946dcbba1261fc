/* Tied embeddings: the table that the head multiplies by is stored once, and looked up by
 * GatherBlockQuantized. */
#include "passes/quantize/steps.h"

#include "base/text.h"
#include "weights/compare.h"
#include "weights/convert.h"

enum { LONGEST_CHAIN = 4 };

static bool is_lookup(const Node *node)
{
    return node->op == OP_Gather && attr_int(node, "axis", 0) == 0;
}

static bool is_only_looked_up(const Value *table, int steps)
{
    EACH_USE (use, table)
        if (!use->node || use_index(use) != 0 ||
            !(is_lookup(use->node) || (steps && prepares_weight(use->node) &&
                                       is_only_looked_up(output(use->node, 0), steps - 1))))
            return false;
    return true;
}

/* The quantized weight with the table's values, be it the same tensor or a transposed copy. */
static bool find_tied(Quantizer *quantizer, const Matrix *table, Stored **tied)
{
    Rewriter *rw = quantizer->rw;
    *tied = NULL;
    EACH (stored, quantizer->stored) {
        const Tensor *weight = (*stored)->quantized->weight, *rows = table->tensor;
        if (rows->dtype != weight->dtype &&
            ((*stored)->source == table->source || keeps_precision(weight->dtype, rows->dtype)))
            rows = tensor_convert(rw->arena, rows, weight->dtype, table->source->name);
        bool equal;
        if (!tensors_equal(rows, weight, &rw->settings->workers, &equal, rw->err))
            return false;
        if (equal && (!*tied || encloses((*stored)->source->graph, rw->root->graph)))
            *tied = *stored;
    }
    return true;
}

static bool can_share(const Rewriter *rw, const Matrix *table, const Stored *stored)
{
    const Quantized *quantized = stored->quantized;
    return quantized->format->kind == AFFINE && quantized->format->bits % 4 == 0 &&
           quantized->weight->dims[1] % quantized->block == 0 && !table->is_excluded &&
           is_only_looked_up(table->source, LONGEST_CHAIN) &&
           encloses(stored->source->graph, rw->root->graph) &&
           target_can(&rw->settings->target, CAN_GATHER_QUANTIZED, quantized->dtype);
}

/* Reshapes what was looked up to the shape of the indices, followed by `row`. */
static Value *emit_row_shape(Rewriter *rw, Value *rows, Value *indices, Int64s row)
{
    if (indices->type.rank == UNKNOWN_RANK) {
        Value *leading = APPLY(Shape, indices);
        return APPLY(Reshape, rows,
                     emit(rw, OP_Concat, IN(leading, emit_ints(rw, row)), ATTRS(INT(axis, 0))));
    }
    Int64s shape = {0};
    for (int i = 0; i < indices->type.rank; i++)
        PUSH(rw->arena, &shape, 0); /* which copies the size */
    EACH (size, row)
        PUSH(rw->arena, &shape, *size);
    return APPLY(Reshape, rows, emit_ints(rw, shape));
}

/* (code - zero) * scale  =  (code - 8) * scale + offset */
static Value *emit_offsets(Rewriter *rw, Stored *stored, Value *rows, Value *indices)
{
    Quantized *quantized = stored->quantized;
    if (!stored->values[OFFSETS])
        stored->values[OFFSETS] = emit_weight_beside(
            stored->source, arena_printf(rw->arena, "%s_offsets", quantized->name),
            add_offsets(&rw->model->arena, quantized));
    Value *blocks = emit_row_shape(rw, rows, indices, INTS(quantized->blocks, quantized->block));
    Value *offsets = APPLY(Gather, stored->values[OFFSETS], indices);
    return emit_row_shape(rw, APPLY(Add, blocks, offsets), indices,
                          INTS(quantized->weight->dims[1]));
}

/* GatherBlockQuantized wants a row's codes on one axis, and MatMulNBits on two. Where a row's zero
 * points end in half a byte, ONNX Runtime reads on from there up to 1.26, and from the next byte
 * after that. No layout suits both, so such a lookup gets no zero points. */
static Value *emit_lookup(Rewriter *rw, Stored *stored, Value *indices)
{
    const Quantized *quantized = stored->quantized;
    const int64_t *dims = quantized->family.members[CODES]->dims;
    int bits = quantized->format->bits;
    bool is_padded = quantized->blocks * bits % 8 != 0;
    Value **in = stored->values;
    Value *codes = emit_reshape(rw, in[CODES], DIMS(dim_of(dims[0]), dim_of(dims[1] * dims[2])));
    Value *rows = emit(rw, OP_GatherBlockQuantized,
                       IN(codes, indices, in[SCALES], is_padded ? NULL : in[ZERO_POINTS]),
                       ATTRS(INT(bits, bits), INT(block_size, quantized->block),
                             INT(gather_axis, 0), INT(quantize_axis, 1)));
    return is_padded ? emit_offsets(rw, stored, rows, indices) : rows;
}

static bool share_with_lookup(Quantizer *quantizer)
{
    Rewriter *rw = quantizer->rw;
    const Node *node = rw->root;
    Matrix table;
    Stored *tied;
    if (!is_lookup(node) || !read_matrix(rw->exclusions, input(node, 0), &table) || !table.tensor ||
        table.rank != 2)
        return true;
    if (!find_tied(quantizer, &table, &tied))
        return false;
    if (tied && can_share(rw, &table, tied)) {
        Value *rows = emit_lookup(rw, tied, input(node, 1));
        replace(output(node, 0), emit_cast(rw, rows, table.tensor->dtype));
    } else if (tied) {
        add_remark(rw, "'%s' is also looked up, so its %s in float stay too", table.source->name,
                   format_size(rw->arena, table.tensor->size));
        note_explained(quantizer, table.source);
    }
    return true;
}

bool share_with_lookups(Quantizer *quantizer)
{
    EACH_GRAPH (graph, quantizer->rw->model) {
        EACH_NODE (node, graph) {
            quantizer->rw->root = node;
            if (!share_with_lookup(quantizer))
                return false;
        }
    }
    return true;
}
