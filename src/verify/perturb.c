#include "verify/perturb.h"

#include "ir/edit.h"
#include "model/flow.h"
#include "model/weight.h"
#include "verify/conversation.h"
#include "weights/convert.h"

#include <float.h>
#include <math.h>

/* A shorter vector is a setting, such as a Resize's scales. */
enum { SHORTEST_WEIGHT = 8 };

typedef struct Perturbation {
    const Tensor *of;
    Dtype precision;  /* to round to, or F32 */
    double amplitude; /* of noise */
    const char *name;
} Perturbation;

/* A score is lost in the fill that is added to it, in a narrow type. So it must be here. */
static float with_fill_restored(float x)
{
    return is_mask_fill(x) ? -FLT_MAX : x;
}

/* What the type cannot hold stays as it is. */
static void round_elements(float *x, size_t count, Dtype precision)
{
    enum { CHUNK = 256 };
    float rounded[CHUNK];
    uint16_t narrowed[CHUNK];
    for (size_t done = 0; done < count; done += CHUNK) {
        size_t length = MIN(CHUNK, count - done);
        narrow(narrowed, precision, x + done, length);
        widen(rounded, narrowed, precision, length);
        for (size_t i = 0; i < length; i++)
            x[done + i] = isfinite(rounded[i]) ? with_fill_restored(rounded[i]) : x[done + i];
    }
}

static bool perturb_run(const void *context, uint64_t offset, char *memory, size_t size, Error *err)
{
    const Perturbation *change = context;
    float *x = (float *)(void *)memory;
    size_t count = size / sizeof *x;
    (void)err;
    if (change->precision != F32)
        round_elements(x, count, change->precision);
    for (size_t i = 0; change->amplitude > 0 && i < count; i++) {
        double random = seeded(change->name, 0, (int64_t)(offset / sizeof *x + i));
        float noisy = (float)(x[i] * (1 + change->amplitude * (2 * random - 1)));
        x[i] = isfinite(noisy) ? noisy : x[i];
    }
    return true;
}

static bool read_perturbed(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    const Perturbation *change = tensor->context;
    return tensor_read(change->of, box, out, err) &&
           box_each_run(tensor, box, out, perturb_run, change, err);
}

static void perturb(Value *weight, Perturbation change)
{
    Arena *arena = &weight->graph->model->arena;
    weight->tensor = tensor_computed(arena, F32, change.of->rank, change.of->dims, read_perturbed,
                                     arena_copy(arena, &change, 1, sizeof change));
}

/* RoPE's frequencies and a quantizer's scales are in f32 on purpose, in a model of any type. */
static const bool *find_exact_values(const Model *model, Arena *arena)
{
    Values operands = {0};
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            if (node->op == OP_Sin || node->op == OP_Cos)
                PUSH(arena, &operands, input(node, 0));
            bool is_quantizer =
                view_named_weight(node).is_quantized || node->op == OP_QuantizeLinear;
            for (int i = 1; is_quantizer && i < node->input_count; i++)
                if (constant_of(input(node, i)))
                    PUSH(arena, &operands, input(node, i));
        }
    }
    return find_upstream(model, operands, arena);
}

/* Those in Constant nodes become initializers, whose tensors can be changed. */
static Values find_weights(Model *model, Arena *arena)
{
    const bool *is_exact = find_exact_values(model, arena);
    Values weights = {0};
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph)
            if (node->op == OP_Constant && output(node, 0)->tensor &&
                !is_graph_output(output(node, 0)))
                hoist_constant(node);
        EACH (value, graph->initializers) {
            const Tensor *tensor = (*value)->tensor;
            if (tensor->dtype == F32 && tensor_has_axes(tensor) &&
                tensor_count(tensor) >= SHORTEST_WEIGHT && !is_exact[(*value)->id])
                PUSH(arena, &weights, *value);
        }
    }
    return weights;
}

/* The tensor itself, unless it is a single saturated fill. */
static const Tensor *restored_fill(Arena *arena, const Tensor *tensor)
{
    float x = 0;
    if (tensor->dtype != F32 || tensor_count(tensor) != 1 ||
        !tensor_load(tensor, &x, &(Error){.message = ""}) || !(with_fill_restored(x) < x))
        return tensor;
    x = with_fill_restored(x);
    return tensor_in_memory(arena, F32, tensor->rank, tensor->dims,
                            arena_copy(arena, &x, 1, sizeof x));
}

static void restore_fills(Model *model)
{
    EACH_GRAPH (graph, model) {
        EACH (value, graph->initializers)
            (*value)->tensor = restored_fill(&model->arena, (*value)->tensor);
        EACH_NODE (node, graph) {
            const Attr *fill =
                node->op == OP_ConstantOfShape ? find_attr(node, "value", ATTR_TENSOR) : NULL;
            if (fill)
                set_attr(node, (Attr){.name = "value",
                                      .kind = ATTR_TENSOR,
                                      .tensor = restored_fill(&model->arena, fill->tensor)});
        }
    }
}

bool round_weights(Model *model, Dtype precision, const Map *exact)
{
    Arena arena = {0};
    Values weights = find_weights(model, &arena);
    EACH (weight, weights)
        if (!map_get(exact, &(*weight)->tensor, sizeof(const Tensor *)))
            perturb(*weight, (Perturbation){.of = (*weight)->tensor, .precision = precision});
    restore_fills(model);
    arena_free(&arena);
    return weights.count > 0;
}

void set_noise(Model *model, double amplitude)
{
    Arena arena = {0};
    Values weights = find_weights(model, &arena);
    EACH (weight, weights) {
        const Tensor *tensor = (*weight)->tensor;
        Perturbation change = {.of = tensor, .precision = F32};
        if (tensor->read == read_perturbed)
            change = *(const Perturbation *)tensor->context;
        change.amplitude = amplitude;
        change.name = (*weight)->name;
        perturb(*weight, change);
    }
    arena_free(&arena);
}
