#include "verify/twin.h"

#include "engine/build.h"
#include "engine/expose.h"
#include "io/read.h"
#include "model/lookup.h"
#include "model/states.h"
#include "model/typing.h"
#include "passes/passes.h"
#include "rounding/dynamic.h"
#include "survey/interface.h"
#include "target/support.h"
#include "verify/perturb.h"
#include "weights/rearrange.h"

static Strings just(const char **word)
{
    return (Strings){.at = word, .count = 1};
}

Model *open_subject(const char *file, bool is_tidied, Error *err)
{
    Model *model = read_model(file, err);
    if (!model)
        return NULL;
    infer_shapes(model);
    find_interface(model);
    if (expose_weights(&(Rewriter){.model = model, .err = err}) &&
        unfuse_kernels(model, &(size_t){0}, err) && (!is_tidied || tidy_model(model, err)))
        return model;
    model_free(model);
    return NULL;
}

/* ---- Quantized weights as floats ---- */

typedef struct Twin {
    Rewriter rw;
    Map exact; /* the tensors that hold quantized values, and must not be rounded again */
    bool is_changed;
} Twin;

static Value *emit_exact(Twin *twin, const StoredMatrix *matrix, const Tensor *tensor)
{
    *map_slot(&twin->exact, &tensor, sizeof(const Tensor *)) = twin;
    return emit_weight_beside(matrix->parts.at[0], "twin_weight", tensor);
}

/* The node stays, with all its attributes, and reads `weight`. */
static void swap_operand(Rewriter *rw, const WeightView *view, Value *weight)
{
    Value *old = view->data;
    Int64s unit_axes = {0};
    for (int axis = 0; axis < old->type.rank - 2; axis++)
        PUSH(rw->arena, &unit_axes, axis);
    if (unit_axes.count)
        weight = emit_on_axes(rw, OP_Unsqueeze, weight, unit_axes, NO_ATTRS);
    set_input(rw->root, view->use == WEIGHT_LOOKED_UP ? 0 : 1,
              emit_cast(rw, weight, old->type.dtype));
}

/* For an operator that holds its weight in a form of its own. `weight` is [K, N]. */
static void multiply_in_f32(Rewriter *rw, const WeightView *view, Value *weight)
{
    DynamicMatMul whole = {.x = input(rw->root, 0), .result = output(rw->root, 0)};
    dynamic_matmul_at(rw->root, &whole);
    Value *result = whole.result;
    Value *y = APPLY(MatMul, emit_cast(rw, whole.x, F32), weight);
    if (view->bias)
        y = APPLY(Add, y, emit_cast(rw, view->bias, F32));
    replace(result, result->type.dtype ? emit_cast(rw, y, result->type.dtype) : y);
}

static void use_values(Twin *twin, const StoredMatrix *matrix, const Tensor *values)
{
    Rewriter *rw = &twin->rw;
    Value *weight = NULL;
    EACH (node, matrix->readers) {
        if ((*node)->erased)
            continue;
        Lookup lookup;
        bool is_lookup = lookup_at(*node, &lookup);
        WeightView view = is_lookup ? lookup.table : view_weight(*node);
        bool is_own_form = !is_lookup && (view.is_quantized || view.is_prepacked);
        if (!weight)
            weight = emit_exact(twin, matrix,
                                is_own_form || view.is_transposed
                                    ? tensor_matrix_transpose(&rw->model->arena, values)
                                    : values);
        rw->root = *node;
        if (is_own_form)
            multiply_in_f32(rw, &view, weight);
        else if (is_lookup && view.is_quantized)
            replace(lookup.rows, APPLY(Gather, weight, lookup.indices));
        else
            swap_operand(rw, &view, weight);
        twin->is_changed = true;
    }
}

/* The runtime's lookup of integers stays as it is: the CPU computes it exactly. */
static void take_weights(Twin *twin, const TwinRecipe *recipe)
{
    for (size_t i = 0; i < recipe->matrices.count; i++) {
        const StoredMatrix *matrix = recipe->matrices.at[i];
        const Tensor *adopted = recipe->matches ? recipe->matches->matches.at[i].quantized : NULL;
        bool is_coded = matrix->grid.bits || matrix->readers.at[0]->op == OP_RouterMatMul;
        bool is_runtime_lookup = matrix->use == MATRIX_LOOKED_UP && is_coded &&
                                 matrix->grid.code_dtype != F4E2M1 &&
                                 matrix->readers.at[0]->op != OP_QuantizedGather;
        if (matrix->use == MATRIX_STACKED || is_runtime_lookup)
            continue;
        if (adopted || is_coded)
            use_values(twin, matrix, adopted ? adopted : matrix->values);
    }
}

/* What only trades accuracy for speed or memory. */
static void drop_approximations(Twin *twin, Node *node)
{
    if (node->op == OP_MatMulNBits && nbits_form(node).rounds_activations) {
        remove_attr(node, "accuracy_level");
        twin->is_changed = true;
    }
    if (node->op != OP_GroupQueryAttention || !gqa_form(node).has_fp8_cache)
        return;
    const char *const attributes[] = {"k_quant_type", "v_quant_type", "kv_cache_bit_width"};
    for (size_t i = 0; i < COUNT(attributes); i++)
        remove_attr(node, attributes[i]);
    omit_inputs(node, GQA_KEY_SCALE, GQA_VALUE_SCALE);
    for (int i = GQA_PAST_KEY; i <= GQA_PAST_VALUE; i++) {
        const State *cache = cache_updated_by(node, i);
        if (cache) {
            declare_dtype(cache->input, input(node, GQA_QUERY)->type.dtype);
            declare_dtype(present_of(cache), input(node, GQA_QUERY)->type.dtype);
        }
    }
    twin->is_changed = true;
}

/* ---- The steps ---- */

static bool fit_to_cpu(Twin *twin, const TwinRecipe *recipe, Error *err)
{
    Model *model = twin->rw.model;
    Settings settings = {.target = recipe->cpu,
                         .is_version_given = true,
                         .keeps_up_to = recipe->cpu.version,
                         .workers = recipe->workers};
    const char *dtype = "dtype", *option = "--dtype", *lower = "lower";
    if (recipe->precision != F32 || coarsest_float(model) != F32) {
        settings.dtype = F32;
        if (!run_unreported(pipeline(), model,
                            &(Selection){.only = just(&dtype), .typed = just(&option)}, &settings,
                            &twin->is_changed, err))
            return false;
    }
    Judge judge = judge_for(recipe->cpu.provider, twin->rw.arena);
    Support support = support_for(model, &judge);
    return (!support.node && support.since <= recipe->cpu.version) ||
           run_unreported(pipeline(), model, &(Selection){.only = just(&lower)}, &settings,
                          &twin->is_changed, err);
}

bool make_twin(Model *model, const TwinRecipe *recipe, bool *is_changed, Error *err)
{
    Arena arena = {0};
    Twin twin = {.rw = {.model = model, .arena = &arena, .err = err, .shared = {.arena = &arena}},
                 .exact = {.arena = &arena}};
    take_weights(&twin, recipe);
    EACH_GRAPH (graph, model)
        EACH_NODE (node, graph)
            drop_approximations(&twin, node);
    bool ok =
        (!twin.is_changed || restore_invariants(model, err)) && fit_to_cpu(&twin, recipe, err);
    /* Either model's weights may be the finer ones, so both get the coarser precision. */
    if (ok && recipe->precision != F32)
        twin.is_changed |= round_weights(model, recipe->precision, &twin.exact);
    *is_changed = twin.is_changed;
    arena_free(&arena);
    return ok;
}

Model *open_own_twin(const char *file, bool is_tidied, Target cpu, Workers workers, Error *err)
{
    Model *model = open_subject(file, is_tidied, err);
    if (!model || !unstack_experts(model, err)) {
        model_free(model);
        return NULL;
    }
    TwinRecipe recipe = {.cpu = cpu,
                         .matrices = find_matrices(model, &model->arena),
                         .precision = F32,
                         .workers = workers};
    bool is_changed;
    if (make_twin(model, &recipe, &is_changed, err))
        return model;
    model_free(model);
    return NULL;
}

Target cpu_of(const Runtime *runtime, const Table *table)
{
    Target cpu = {.table = table, .provider = find_provider(table, "cpu")};
    if (!parse_version(runtime_version(runtime), &cpu.version))
        cpu.version = newest_release();
    return cpu;
}
