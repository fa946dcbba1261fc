/* Tied embeddings: a table that the lm_head also multiplies by is stored once, quantized, and
 * looked up by GatherBlockQuantized. */
#include "passes/quantize/quantizer.h"

#include "base/text.h"
#include "model/lookup.h"

/* The quantized weight that the table is tied to, or NULL. One that rw->root can see is preferred.
 */
static bool find_tied_weight(Quantizer *quantizer, const Matrix *table, Stored **tied)
{
    Rewriter *rw = quantizer->rw;
    *tied = NULL;
    EACH (stored, quantizer->stored) {
        const Matrix *weight = &(*stored)->original;
        bool is_tied;
        if (!check_tied(table, weight, &rw->settings->workers, &is_tied, rw->err))
            return false;
        if (is_tied && (!*tied || encloses(weight->source->graph, rw->root->graph)))
            *tied = *stored;
    }
    return true;
}

/* Whether GatherBlockQuantized, in the place of rw->root, could read a quantized weight. */
static bool can_look_up(const Rewriter *rw, const Stored *stored)
{
    const Quantized *quantized = stored->quantized;
    const Format *format = quantized->format;
    return format->kind == AFFINE && (format->bits == 4 || format->bits == 8) &&
           quantized->weight->dims[1] % quantized->block == 0 &&
           encloses(stored->original.source->graph, rw->root->graph) &&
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

/* (code - zero point) * scale  =  (code - default zero point) * scale + offset */
static Value *emit_offsets(Rewriter *rw, Stored *stored, Value *rows, Value *indices)
{
    Quantized *quantized = stored->quantized;
    if (!stored->values[OFFSETS])
        stored->values[OFFSETS] = emit_weight_beside(
            stored->original.source, arena_printf(rw->arena, "%s_offsets", quantized->name),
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
    Lookup lookup;
    Matrix table;
    Stored *tied;
    if (!embedding_lookup_at(rw->root, &lookup) || !read_matrix(&lookup.table, &table) ||
        table.obstacle || table.rank != 2)
        return true;
    if (!find_tied_weight(quantizer, &table, &tied))
        return false;
    if (!tied)
        return true;
    if (can_look_up(rw, tied) && is_only_looked_up(table.source) &&
        !is_weight_excluded(rw, lookup.table.data)) {
        Value *rows = emit_lookup(rw, tied, lookup.indices);
        replace(output(rw->root, 0), emit_cast(rw, rows, table.tensor->dtype));
    } else {
        add_remark(rw, "'%s' is also an embedding table, so a float copy of %s stays too",
                   table.source->name, format_size(rw->arena, table.tensor->size));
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
