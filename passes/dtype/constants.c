#include "dtype/constants.h"

#include "analysis/evaluate.h"
#include "base/text.h"
#include "dtype/retype.h"
#include "weights/convert.h"
#include "weights/rearrange.h"

#include <math.h>

enum { CHUNK = 1 << 14, SAMPLED_ELEMENTS = 1 << 18, MOST_VISITS = 1 << 14, LONGEST_PATH = 64 };

/* No real quantity is this large. As a factor, only the end of f32's range is beyond doubt. */
#define NO_BOUND 1e30
#define NO_BOUND_AS_FACTOR 1e38
/* From here on a constant may be what a mask is filled with. Old exports use 1e4. */
#define SMALLEST_FILL 4096.0
#define SMALLEST_NORMAL_F16 0x1p-14

const Tensor *stored_floats(const Value *value)
{
    const Node *repeat = made_by(value, OP_ConstantOfShape);
    const Attr *fill = repeat ? find_attr(repeat, "value", ATTR_TENSOR) : NULL;
    const Tensor *tensor = fill ? fill->tensor : value->producer ? NULL : value->tensor;
    return tensor && is_convertible(tensor->dtype) ? tensor : NULL;
}

typedef struct Scan {
    Extremes extremes;
    double least_fill; /* the smallest element from SMALLEST_FILL on */
    double sum_of_squares;
    size_t count;
} Scan;

static void scan_numbers(Scan *scan, const float *numbers, size_t count)
{
    scan->count += count;
    for (size_t i = 0; i < count; i++) {
        double size = fabsf(numbers[i]);
        if (size == 0 || !isfinite(size))
            continue;
        scan->extremes.largest = MAX(scan->extremes.largest, size);
        scan->extremes.smallest = MIN(scan->extremes.smallest, size);
        scan->sum_of_squares += size * size;
        if (size >= SMALLEST_FILL)
            scan->least_fill = MIN(scan->least_fill, size);
    }
}

static bool is_read_elementwise(const Value *value)
{
    EACH_USE (use, value)
        if (use->node && op_is(use->node->op, BROADCASTS))
            return true;
    return false;
}

/* A large matrix that starts like any weight is not read to its end. Should it overflow further on,
 * the writer fails and names it. */
static bool scan_tensor(Rewriter *rw, const Value *value, Scan *scan)
{
    Arena scratch = {0};
    const Tensor *tensor = stored_floats(value);
    int64_t count = tensor_count(tensor);
    const Tensor *flat = tensor_view(&scratch, tensor, tensor->dtype, 1, &count);
    size_t room = (size_t)MIN(count, CHUNK);
    float *stored = NEW(&scratch, float, room), *numbers = NEW(&scratch, float, room);
    bool ok = true, reads_all = is_read_elementwise(value);
    *scan = (Scan){.extremes.smallest = INFINITY, .least_fill = INFINITY};
    for (int64_t done = 0; ok && done < count; done += CHUNK) {
        double largest = scan->extremes.largest;
        bool is_usual = largest >= SMALLEST_NORMAL_F16 && largest < SMALLEST_FILL;
        if (done >= SAMPLED_ELEMENTS && is_usual && !reads_all)
            break;
        Box box = tensor_box(flat);
        box.start[0] = done;
        box.extent[0] = MIN(count - done, CHUNK);
        if ((ok = tensor_read(flat, &box, stored, rw->err))) {
            widen(numbers, stored, tensor->dtype, (size_t)box.extent[0]);
            scan_numbers(scan, numbers, (size_t)box.extent[0]);
        }
    }
    scan->extremes.smallest = MIN(scan->extremes.smallest, scan->extremes.largest);
    scan->extremes.typical = sqrt(scan->sum_of_squares / (double)MAX(scan->count, 1));
    arena_free(&scratch);
    return ok;
}

typedef struct Path {
    int length;
    bool is_factor; /* it has multiplied something, and that product was not added to anything */
} Path;

static bool ends_in_softmax(const Value *value, Path path, int *visits);

static bool use_ends_in_softmax(const Use *use, Path path, int *visits)
{
    const Node *node = use->node;
    int index = node ? use_index(use) : 0;
    if (!node) {
        /* Optimum builds a mask in the branches of an If. */
        const Graph *branch = output_of(use)->graph;
        while (branch->outputs.at[index] != output_of(use))
            index++;
        const Node *owner = branch->owner;
        return owner && owner->op == OP_If && ends_in_softmax(output(owner, index), path, visits);
    }
    /* Equal goes on finding the fill, since every copy of it is clamped alike. */
    if (op_is(node->op, MEASURES) || node->op == OP_Equal)
        return true;
    if (node->op == OP_Softmax || equals(node->type, "LogSoftmax") ||
        (op_is(node->op, ATTENDS) && index > 2))
        return !path.is_factor;
    switch (node->op) {
    case OP_Mul: path.is_factor |= path.length == 1; break;
    case OP_Add:
    case OP_Sub: path.is_factor = false; break;
    case OP_Cast:
        if (output(node, 0)->type.dtype == BOOL)
            return true;
        break;
    case OP_CastLike:
    case OP_Max:
    case OP_Min:
    case OP_Neg:
    case OP_Pad:
    case OP_ReduceMax:
    case OP_ScatterND:
    case OP_Trilu:
    case OP_Where: break;
    default:
        if (!only_moves(node->op))
            return false;
    }
    for (int i = 0; i < node->output_count; i++)
        if (!ends_in_softmax(output(node, i), path, visits))
            return false;
    return true;
}

/* Whether all that is made of a value ends up added to the scores of a Softmax. There any number
 * that is low enough does the same. */
static bool ends_in_softmax(const Value *value, Path path, int *visits)
{
    if (++*visits > MOST_VISITS || ++path.length > LONGEST_PATH)
        return false;
    for (const Use *use = value ? value->uses : NULL; use; use = use->next)
        if (!use_ends_in_softmax(use, path, visits))
            return false;
    return true;
}

bool is_additive_mask(const Value *value)
{
    bool is_added = false;
    EACH_USE (use, value)
        is_added |= use->node && (use->node->op == OP_Add || op_is(use->node->op, ATTENDS));
    return is_added && ends_in_softmax(value, (Path){0}, &(int){0});
}

/* The least size at which no reader could mean a number by the constant. */
static double size_beyond_doubt(const Value *value)
{
    double size = NO_BOUND;
    EACH_USE (use, value) {
        Op op = use->node ? use->node->op : OP_Identity;
        bool is_threshold = op_is(op, TESTS) && op != OP_Equal;
        if (is_threshold || op == OP_Div || op == OP_Pow || op_is(op, MULTIPLIES | CONVOLVES))
            return INFINITY;
        if (op == OP_Mul)
            size = NO_BOUND_AS_FACTOR;
    }
    return size;
}

static bool is_mask_fill(const Value *value, const Scan *scan)
{
    if (scan->extremes.largest < SMALLEST_FILL)
        return false;
    /* Several sizes below NO_BOUND are a bias, whose differences count. */
    bool is_uniform = scan->least_fill == scan->extremes.largest || scan->least_fill >= NO_BOUND;
    return scan->least_fill >= size_beyond_doubt(value) ||
           (is_uniform && ends_in_softmax(value, (Path){0}, &(int){0}));
}

bool saturate(Rewriter *rw, Value *value)
{
    Dtype dtype = rw->settings->dtype;
    const Tensor *tensor = stored_floats(value);
    /* bf16 would round f16's largest number up. */
    double limit = tensor->dtype == BF16 && dtype == F16 ? 65280 : largest_float(dtype);
    tensor = converted_weight(rw, tensor, value->name, tensor->dtype, (float)limit);
    if (tensor && value->producer)
        set_attr(value->producer, (Attr){"value", ATTR_TENSOR, .tensor = tensor});
    else if (tensor)
        value->tensor = tensor;
    return tensor;
}

static Values stored_values(Rewriter *rw)
{
    Values values = {0};
    EACH_GRAPH (graph, rw->model) {
        EACH (weight, graph->initializers)
            if (stored_floats(*weight))
                PUSH(rw->arena, &values, *weight);
        EACH_NODE (node, graph)
            if (output(node, 0) && stored_floats(output(node, 0)))
                PUSH(rw->arena, &values, output(node, 0));
    }
    return values;
}

bool survey_constants(Rewriter *rw, Extremes *extremes, Values *stand_ins)
{
    Values values = stored_values(rw);
    EACH (value, values) {
        Scan scan;
        if (!scan_tensor(rw, *value, &scan))
            return false;
        scan.extremes.is_mask_fill = is_mask_fill(*value, &scan);
        extremes[(*value)->id] = scan.extremes;
        if (scan.extremes.is_mask_fill &&
            scan.extremes.largest > largest_float(rw->settings->dtype))
            PUSH(rw->arena, stand_ins, *value);
    }
    return true;
}
