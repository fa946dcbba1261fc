/* --quantize: weights only, in blocks along the inputs. It makes ONNX Runtime's own operators;
 * split-k may take those over, and where the target lacks one, the lower pass turns it into
 * DequantizeLinear. */
#include "passes.h"

#include "analysis/projection.h"
#include "analysis/router.h"
#include "engine/build.h"
#include "target/needs.h"
#include "weights/compare.h"

#include <fnmatch.h>

enum { INT8_ACTIVATIONS = 4, LONGEST_ROW = 1 << 20 };

static bool mark_if_matching(const char *glob, const char *name, Value *weight)
{
    bool matches = fnmatch(glob, name, 0) == 0;
    weight->stays_float |= matches;
    return matches;
}

/* This is done before any pass renames a weight. */
bool mark_excluded_weights(Rewriter *rw)
{
    EACH (glob, rw->settings->quantize_exclude) {
        bool matches = false;
        EACH_GRAPH (graph, rw->model) {
            EACH (weight, graph->initializers)
                matches |= mark_if_matching(*glob, (*weight)->name, *weight);
            EACH_NODE (node, graph) {
                Projection projection;
                if (!projection_at(node, &projection))
                    continue;
                matches |= mark_if_matching(*glob, node->name, projection.stored);
                const Node *concat = made_by(projection.stored, OP_Concat);
                for (int i = 0; concat && i < concat->input_count; i++)
                    projection.stored->stays_float |= input(concat, i)->stays_float;
            }
        }
        if (!matches)
            return fail(rw->err, "%s: --quantize-exclude '%s' matches no weight and no projection",
                        rw->model->path, *glob);
    }
    return true;
}

static bool runs(const Target *target, const Format *format, Dtype dtype)
{
    bool is_affine = format->kind == AFFINE, is_narrow = format->bits == 4;
    return (is_narrow || format->bits == 8) && (target_can(target, capability_for(format), dtype) ||
                                                target_can(target, CAN_DEQUANTIZE,
                                                           is_affine   ? (is_narrow ? U4 : U8)
                                                           : is_narrow ? F4E2M1
                                                                       : F8E4M3));
}

static bool check_format(Rewriter *rw, Dtype dtype)
{
    const Target *target = &rw->settings->target;
    const Format *format = rw->settings->format;
    if (runs(target, format, dtype) || has_own_kernels(rw->settings, dtype))
        return true;
    Strings ways = {0};
    if (provider_since(target->provider, CAN_SPLIT_K, NO_DTYPE) != NEVER)
        PUSH(rw->arena, &ways,
             target_can(target, CAN_SPLIT_K, dtype) ? "--features split-k"
                                                    : "--features split-k --dtype f16");
    for (const Format *other = formats; other < formats + COUNT(formats); other++)
        if (runs(target, other, dtype))
            PUSH(rw->arena, &ways, arena_printf(rw->arena, "--quantize %s", other->name));
    EACH (provider, target->table->providers) {
        Dtype fitting = runs(&(Target){NULL, *provider, NEVER - 1}, format, dtype) ? dtype : F16;
        Version since = provider_since(*provider, capability_for(format), fitting);
        bool is_later = !runs(&(Target){NULL, *provider, target->version}, format, fitting);
        if (runs(&(Target){NULL, *provider, NEVER - 1}, format, fitting))
            PUSH(rw->arena, &ways,
                 arena_printf(rw->arena, "--ep %s%s%s%s", (*provider)->name,
                              fitting == dtype ? "" : " --dtype f16",
                              is_later ? " --ort-version " : "",
                              is_later ? format_version(rw->arena, since) : ""));
    }
    return fail(rw->err,
                "%s on ONNX Runtime %s cannot run %s weights with %s activations; these can: %s",
                target->provider->name, format_version(rw->arena, target->version), format->name,
                dtype_name(dtype), join(rw->arena, ways, ", "));
}

static bool is_lookup(const Use *use)
{
    return use->node && use->node->op == OP_Gather && use_index(use) == 0 &&
           attr_int(use->node, "axis", 0) == 0;
}

/* The weights whose rows are looked up. */
static Values find_tables(const Graph *graph, Arena *arena)
{
    Values tables = {0};
    EACH (weight, graph->initializers) {
        bool is_table = false;
        EACH_USE (use, *weight)
            is_table |= is_lookup(use);
        if (is_table && !(*weight)->as_input)
            PUSH(arena, &tables, *weight);
    }
    return tables;
}

/* The one lookup of a table that the head multiplies by, be it the same tensor or a transposed
 * copy. */
static bool find_tied_lookup(Rewriter *rw, const Projection *projection, Values tables,
                             Node **lookup)
{
    *lookup = NULL;
    EACH (table, tables) {
        if ((*table)->tensor->size != projection->weight->size)
            continue;
        EACH_USE (use, *table) {
            bool equal = false;
            if (is_lookup(use) && !tensors_equal((*table)->tensor, projection->weight,
                                                 &rw->settings->workers, &equal, rw->err))
                return false;
            *lookup = equal ? use->node : *lookup;
        }
    }
    return true;
}

static Value *emit_product(Rewriter *rw, const Projection *projection, const Quantized *quantized,
                           Value *in[FAMILY_SIZE])
{
    const Format *format = quantized->format;
    Value *x = input(projection->product, 0); /* the lookup that it read may have been replaced */
    if (format->kind == MXFP8)
        return emit(rw, OP_MatMulFp8, IN(x, in[CODES], in[SCALES]),
                    ATTRS(INT(block_size, quantized->block)));
    if (format->kind != AFFINE)
        return emit(rw, OP_MatMulFp4,
                    IN(x, in[CODES], in[SCALES], emit_scalar(rw, F32, quantized->factor)),
                    NO_ATTRS);
    Attrs attrs = ATTRS(INT(K, projection->weight->dims[1]), INT(N, projection->outputs),
                        INT(bits, format->bits), INT(block_size, quantized->block),
                        INT(accuracy_level, INT8_ACTIVATIONS));
    attrs.count -= !target_can(&rw->settings->target, CAN_NBITS_INT8, projection->weight->dtype);
    return emit(rw, OP_MatMulNBits, IN(x, in[CODES], in[SCALES], in[ZERO_POINTS]), attrs);
}

static bool can_share(const Rewriter *rw, const Projection *projection, const Node *lookup,
                      int64_t block)
{
    const Value *table = input(lookup, 0);
    EACH_USE (use, table)
        if (use->node != lookup && (table != projection->stored || !use->node ||
                                    (use->node != projection->product &&
                                     output(use->node, 0) != input(projection->product, 1))))
            return false;
    return rw->settings->format->kind == AFFINE && rw->settings->format->bits % 4 == 0 &&
           projection->weight->dims[1] % block == 0 && !table->stays_float &&
           lookup->graph == rw->root->graph &&
           target_can(&rw->settings->target, CAN_GATHER_QUANTIZED, projection->weight->dtype);
}

/* GatherBlockQuantized wants a row's codes on one axis, and MatMulNBits on two. */
static void share_with_lookup(Rewriter *rw, Node *lookup, const Quantized *quantized,
                              Value *in[FAMILY_SIZE])
{
    const int64_t *dims = quantized->family.members[CODES]->dims;
    Value *codes = emit_reshape(rw, in[CODES], DIMS(dim_of(dims[0]), dim_of(dims[1] * dims[2])));
    Value *rows =
        emit(rw, OP_GatherBlockQuantized, IN(codes, input(lookup, 1), in[SCALES], in[ZERO_POINTS]),
             ATTRS(INT(bits, quantized->format->bits), INT(block_size, quantized->block),
                   INT(gather_axis, 0), INT(quantize_axis, 1)));
    replace(output(lookup, 0), rows);
}

static bool is_candidate(Rewriter *rw, Projection *projection)
{
    Node *node = rw->root;
    const Value *weight = op_is(node->op, MULTIPLIES) ? input(node, 1) : NULL;
    if (node->op == OP_MatMulNBits || node->op == OP_MatMulFp4 || node->op == OP_MatMulFp8 ||
        node->op == OP_QuantizedMatMul)
        return already_done(rw);
    if (node->op == OP_RouterMatMul)
        return false;
    for (int i = 0; !weight && i < node->input_count; i++) {
        const Tensor *stack = constant_of(input(node, i));
        bool picks_experts = node->op == OP_Gather || node->op == OP_GatherND || node->op == OP_MoE;
        if (picks_experts && stack && stack->rank == 3 && dtype_is_float(stack->dtype))
            decline(rw, "'%s' stays in float: it is a stack of matrices", input(node, i)->name);
    }
    if (!projection_at(node, projection)) {
        const Node *transpose = made_by(weight, OP_Transpose);
        weight = transpose ? input(transpose, 0) : weight;
        return weight && weight->tensor &&
               decline(rw, "'%s' stays in float: it is overridable, or not a plain matrix",
                       weight->name);
    }
    const Tensor *tensor = projection->weight;
    const char *name = projection->stored->name;
    if (!dtype_is_float(tensor->dtype) || tensor->dtype == F64 || !tensor->size ||
        tensor->dims[1] > LONGEST_ROW ||
        (capability_for(rw->settings->format) == CAN_MATMUL_FP4 && tensor->dims[1] % 2))
        return decline(rw, "'%s' stays as it is: the format does not take its type or its width",
                       name);
    if (projection->stored->stays_float) {
        add_remark(rw, "'%s' stays in float: --quantize-exclude names it", name);
        return false;
    }
    return !chooses_experts(projection->result, rw->arena, &(Nodes){0}) ||
           decline(rw, "'%s' stays in float: it routes tokens to experts", name);
}

/* A weight's quantized tensors. */
typedef struct Stored {
    const Quantized *quantized;
    Value *values[FAMILY_SIZE];
} Stored;

/* Products that read one weight the same way share these. */
static Stored *store_quantized(Rewriter *rw, const Projection *projection)
{

    const Settings *settings = rw->settings;
    const uint32_t key[] = {projection->stored->id, projection->is_stored_turned};
    Stored *stored = map_get(&rw->shared, key, sizeof key);
    if (stored)
        return stored;
    int64_t block = settings->format->block ? settings->format->block
                    : settings->block_size  ? settings->block_size
                                            : DEFAULT_BLOCK;
    const char *name = projection->stored->name;
    const Quantized *quantized =
        quantize_weight(&rw->model->arena, projection->weight, name, settings->format, block,
                        &settings->workers, rw->err);
    if (!quantized)
        return NULL;
    PUSH(&rw->ledger->arena, &rw->ledger->quantized, quantized);
    stored = *map_slot(&rw->shared, key, sizeof key) = NEW(rw->arena, Stored, 1);
    stored->quantized = quantized;

    for (int i = 0; i < quantized->family.count; i++) {
        const char *part = i == CODES ? "codes" : i == SCALES ? "scales" : "zero_points";
        stored->values[i] =
            emit_weight_beside(projection->stored, arena_printf(rw->arena, "%s_%s", name, part),
                               quantized->family.members[i]);
    }

    return stored;
}

static bool quantize_projection(Rewriter *rw, const Projection *projection, Values tables)
{
    Node *node = rw->root, *lookup;
    Stored *stored;
    if (!check_format(rw, projection->weight->dtype) ||
        !find_tied_lookup(rw, projection, tables, &lookup) ||
        !(stored = store_quantized(rw, projection)))
        return false;
    if (lookup && can_share(rw, projection, lookup, stored->quantized->block))
        share_with_lookup(rw, lookup, stored->quantized, stored->values);
    else if (lookup)
        add_remark(rw, "'%s' is also looked up, so its %s in float stay too",
                   projection->stored->name, format_size(rw->arena, projection->weight->size));
    Value *y = emit_product(rw, projection, stored->quantized, stored->values);
    replace(output(node, 0),
            input(node, 2) ? emit(rw, OP_Add, IN(y, input(node, 2)), NO_ATTRS) : y);
    rw->tally->taken++;
    return true;
}

bool quantize_weights(Rewriter *rw)
{
    EACH_GRAPH (graph, rw->model) {
        Values tables = find_tables(graph, rw->arena);
        EACH_NODE (node, graph) {
            Projection projection = {0};
            rw->root = node;
            if (is_candidate(rw, &projection) && !quantize_projection(rw, &projection, tables))
                return false;
        }
    }
    return true;
}
