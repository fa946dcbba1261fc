/* Quantized embedding tables, and their lookups. One that the lm_head also multiplies by is stored
 * once. */
#include "passes/quantize/quantizer.h"

#include "base/text.h"
#include "model/fp4_lookup.h"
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

const char *obstacle_to_lookup(const Rewriter *rw, const Matrix *table, Encoding encoding,
                               Dtype dtype)
{
    const Format *format = encoding.format;
    const Target *target = &rw->settings->target;
    if (!is_only_looked_up(table->source))
        return "other nodes read it too";
    if (format->bits != 4 && (format->kind != AFFINE || format->bits != 8))
        return "ONNX Runtime can look up only int8 and the 4-bit formats";
    if (table->tensor->dims[1] % encoding.block != 0)
        return "its width is not a multiple of the block size";
    if (format->kind == AFFINE && !target_can(target, CAN_GATHER_QUANTIZED, dtype))
        return arena_printf(rw->arena, "%s lacks GatherBlockQuantized", target->provider->name);
    return NULL;
}

bool needs_offsets(Encoding encoding, int64_t blocks)
{
    return has_zero_points(encoding) && blocks * encoding.format->bits % 8 != 0;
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
    Value *blocks =
        emit_row_shape(rw, rows, indices, INTS(quantized->blocks, quantized->encoding.block));
    Value *offsets = APPLY(Gather, stored->values[OFFSETS], indices);
    return emit_row_shape(rw, APPLY(Add, blocks, offsets), indices,
                          INTS(quantized->weight->dims[1]));
}

/* GatherBlockQuantized wants a row's codes on one axis, and MatMulNBits on two. Where a row's zero
 * points end in half a byte, ONNX Runtime reads on from there up to 1.26, and from the next byte
 * after that. No layout suits both, so such a lookup gets no zero points. */
static Value *emit_integer_lookup(Rewriter *rw, Stored *stored, Value *indices)
{
    const Quantized *quantized = stored->quantized;
    const int64_t *dims = quantized->family.members[CODES]->dims;
    int bits = quantized->encoding.format->bits;
    bool is_padded = needs_offsets(quantized->encoding, quantized->blocks);
    Value **in = stored->values;
    Value *codes = emit_reshape(rw, in[CODES], DIMS(dim_of(dims[0]), dim_of(dims[1] * dims[2])));
    Value *rows = emit(rw, OP_GatherBlockQuantized,
                       IN(codes, indices, in[SCALES], is_padded ? NULL : in[ZERO_POINTS]),
                       ATTRS(INT(bits, bits), INT(block_size, quantized->encoding.block),
                             INT(gather_axis, 0), INT(quantize_axis, 1)));
    return is_padded ? emit_offsets(rw, stored, rows, indices) : rows;
}

static Value *emit_decoded(Rewriter *rw, Value *bytes, Value *indices, const char *name,
                           const Tensor *numbers)
{
    return APPLY(Gather, emit_weight(rw, name, numbers),
                 emit_cast(rw, APPLY(Gather, bytes, indices), I32));
}

/* See model/fp4_lookup.h. */
static Value *emit_fp4_lookup(Rewriter *rw, const Stored *stored, Value *indices)
{
    Arena *arena = &rw->model->arena;
    int64_t width = stored->quantized->weight->dims[1];
    Value *values =
        emit_decoded(rw, stored->values[CODES], indices, "e2m1_pairs", fp4_code_values(arena));
    Value *scales =
        emit_decoded(rw, stored->values[SCALES], indices, "e4m3_values", fp4_scale_values(arena));
    scales = APPLY(Mul, scales, emit_scalar(rw, F32, stored->quantized->global_scale));
    values = emit_row_shape(rw, values, indices, INTS(width / FP4_BLOCK_SIZE, FP4_BLOCK_SIZE));
    return emit_row_shape(rw, APPLY(Mul, values, scales), indices, INTS(width));
}

static void look_up_in(Rewriter *rw, Stored *stored, const Lookup *lookup, const Matrix *table)
{
    Value *rows = stored->quantized->encoding.format->kind == AFFINE
                      ? emit_integer_lookup(rw, stored, lookup->indices)
                      : emit_fp4_lookup(rw, stored, lookup->indices);
    replace(lookup->rows, emit_cast(rw, rows, table->tensor->dtype));
}

static void share_with_head(Quantizer *quantizer, const Lookup *lookup, const Matrix *table,
                            Stored *tied)
{
    Rewriter *rw = quantizer->rw;
    const Quantized *quantized = tied->quantized;
    /* Our own operator has a lookup for its layout, which split-k makes together with it. */
    if (result_uses(rw->settings, CAN_SPLIT_K, quantized->dtype)) {
        note_explained(quantizer, table->source);
        return;
    }
    if (encoding_for(rw, lookup->table.data).format &&
        encloses(tied->original.source->graph, rw->root->graph) &&
        !obstacle_to_lookup(rw, table, quantized->encoding, quantized->dtype)) {
        look_up_in(rw, tied, lookup, table);
        return;
    }
    add_remark(rw, "'%s' is also an embedding table, so a float copy of %s stays too",
               table->source->name, format_size(rw->arena, table->tensor->size));
    note_explained(quantizer, table->source);
}

/* Only on request: a lookup is no faster for it. */
static bool quantize_table(Quantizer *quantizer, const Lookup *lookup, const Matrix *table)
{
    Rewriter *rw = quantizer->rw;
    const Assignment *assignment = assignment_for(rw, lookup->table.data);
    if (!assignment || !assignment->encoding.format)
        return true;
    Dtype dtype = table->tensor->dtype;
    const char *obstacle = obstacle_to_lookup(rw, table, assignment->encoding, dtype);
    if (obstacle) {
        leave_weight(quantizer, table->source, obstacle);
        warn_of_refusal(
            rw, arena_printf(rw->arena, "%s was not applied to a table", assignment->option));
        return true;
    }
    Stored *stored = store_quantized(
        quantizer,
        &(Candidate){.weight = *table, .encoding = assignment->encoding, .dtype = dtype});
    if (!stored)
        return false;
    look_up_in(rw, stored, lookup, table);
    count_taken(rw, 1);
    return true;
}

static bool quantize_lookup(Quantizer *quantizer)
{
    Lookup lookup;
    Matrix table;
    Stored *tied;
    if (!read_float_table(quantizer->rw->root, &lookup, &table))
        return true;
    if (!find_tied_weight(quantizer, &table, &tied))
        return false;
    if (tied)
        share_with_head(quantizer, &lookup, &table, tied);
    return tied || quantize_table(quantizer, &lookup, &table);
}

bool quantize_lookups(Quantizer *quantizer)
{
    EACH_GRAPH (graph, quantizer->rw->model) {
        EACH_NODE (node, graph) {
            quantizer->rw->root = node;
            if (!quantize_lookup(quantizer))
                return false;
        }
    }
    return true;
}
