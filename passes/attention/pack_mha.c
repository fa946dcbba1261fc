/* pack-qkv for MultiHeadAttention. Packed, its operand is [batch, tokens, heads, 3, head size], and
 * it adds the projections' biases itself. */
#include "passes/attention/packing.h"

static bool can_take_packed(const Node *mha, const Projection projections[QKV], int64_t heads)
{
    for (int i = 0; i < QKV; i++) {
        const Value *result = projections[i].result;
        if (input(mha, i) != result || result->uses->next || result->type.rank != 3 ||
            projections[i].outputs != projections[0].outputs)
            return false;
    }
    return heads > 0 && projections[0].outputs % heads == 0 && mha->output_count == 1 &&
           mha->input_count <= MHA_PAST_KEY && !input(mha, MHA_BIAS);
}

/* From Q's rows, then K's, then V's, to those of each head together. */
static Int64s rows_by_head(Arena *arena, int64_t heads, int64_t size)
{
    Int64s rows = {0};
    for (int64_t head = 0; head < heads; head++)
        for (int part = 0; part < QKV; part++)
            for (int64_t channel = 0; channel < size; channel++)
                PUSH(arena, &rows, (part * heads + head) * size + channel);
    return rows;
}

static bool take_packed(Rewriter *rw, const Projection projections[QKV], Parts packed,
                        int64_t heads)
{
    Node *mha = rw->root;
    int64_t width = projections[0].outputs;
    const Tensor *bias = packed.at[PART_BIAS];
    packed.at[PART_BIAS] = NULL;
    if (!select_rows(&rw->model->arena, &packed, QKV * width,
                     rows_by_head(rw->arena, heads, width / heads)))
        return false;
    Value *y = emit_packed_projection(rw, projections, packed);
    set_input(mha, MHA_QUERY,
              APPLY(Reshape, y, emit_ints(rw, INTS(0, 0, heads, QKV, width / heads))));
    if (bias)
        set_input(mha, MHA_BIAS,
                  emit_weight(rw, arena_printf(rw->arena, "%s_bias", node_label(mha)), bias));
    omit_inputs(mha, MHA_KEY, MHA_VALUE);
    return true;
}

/* Where the target lacks the packed form, three MatMuls are no slower than one and a Split. */
bool pack_mha(Rewriter *rw, const Decoder *decoder)
{
    const Node *mha = rw->root;
    if (!input(mha, MHA_VALUE))
        return already_done(rw);
    const Provider *provider = rw->settings->target.provider;
    Dtype dtype = input(mha, MHA_QUERY)->type.dtype;
    if (provider_since(provider, CAN_MHA_PACKED, dtype) == NEVER)
        return false;
    Projection projections[QKV];
    for (int i = 0; i < QKV; i++)
        if (!find_projection(decoder, input(mha, i), &projections[i]))
            return false;
    if (projections[0].matmul == projections[1].matmul ||
        projections[1].matmul == projections[2].matmul ||
        projections[0].matmul == projections[2].matmul)
        return already_done(rw);
    Parts packed;
    if (!concat_parts(rw, projections, &packed))
        return false;
    int64_t heads = attr_int(mha, "num_heads", 0);
    if (!target_can(&rw->settings->target, CAN_MHA_PACKED, dtype) ||
        !can_take_packed(mha, projections, heads) || !take_packed(rw, projections, packed, heads))
        split_among(rw, emit_packed_projection(rw, projections, packed), projections);
    return true;
}
