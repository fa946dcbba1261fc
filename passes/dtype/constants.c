#include "passes/dtype/constants.h"

#include "engine/retype.h"
#include "weights/convert.h"
#include "weights/rearrange.h"

#include <math.h>

/* In elements: how many are read at a time, and how many of a large weight are enough. */
enum { CHUNK = 1 << 14, SAMPLED_ELEMENTS = 1 << 18 };

/* The gap between 1 and the next bf16, the coarsest of the types. */
#define BF16_EPSILON 0x1p-7F

/* From here on a constant may be what a mask is filled with. Old exports use 1e4. */
#define SMALLEST_FILL 4096.0

const Tensor *stored_floats(const Value *value)
{
    const Tensor *tensor = value->producer ? NULL : value->tensor;
    const Node *repeat = made_by(value, OP_ConstantOfShape);
    const Attr *repeated = repeat ? find_attr(repeat, "value", ATTR_TENSOR) : NULL;
    if (repeated)
        tensor = repeated->tensor;
    return tensor && is_convertible(tensor->dtype) ? tensor : NULL;
}

bool rounds_to_one(float number, Dtype dtype)
{
    float magnitude = fabsf(number), stored, rounded;
    if (magnitude == 1 || fabsf(magnitude - 1) > BF16_EPSILON)
        return false;
    narrow(&stored, dtype, &magnitude, 1);
    widen(&rounded, &stored, dtype, 1);
    return rounded == 1;
}

typedef struct Scan {
    Extremes extremes;
    Dtype asked;
    double sum_of_squares;
    size_t count;
} Scan;

static void scan_numbers(Scan *scan, const float *numbers, size_t count)
{
    scan->count += count;
    for (size_t i = 0; i < count; i++) {
        double magnitude = fabsf(numbers[i]);
        if (magnitude == 0 || !isfinite(magnitude))
            continue;
        scan->extremes.largest = MAX(scan->extremes.largest, magnitude);
        scan->extremes.smallest = MIN(scan->extremes.smallest, magnitude);
        scan->sum_of_squares += magnitude * magnitude;
        if (magnitude >= SMALLEST_FILL)
            scan->extremes.smallest_fill = MIN(scan->extremes.smallest_fill, magnitude);
        scan->extremes.has_near_one |= rounds_to_one(numbers[i], scan->asked);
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
    *scan = (Scan){.extremes = {.smallest = INFINITY, .smallest_fill = INFINITY},
                   .asked = rw->settings->dtype};
    for (int64_t done = 0; ok && done < count; done += CHUNK) {
        double largest = scan->extremes.largest;
        bool is_usual = largest >= F16_SMALLEST_NORMAL && largest < SMALLEST_FILL;
        if (done >= SAMPLED_ELEMENTS && is_usual && !reads_all)
            break;
        Box box = tensor_box(flat);
        box.start[0] = done;
        box.extent[0] = MIN(count - done, CHUNK);
        ok = tensor_read(flat, &box, stored, rw->err);
        if (ok) {
            widen(numbers, stored, tensor->dtype, (size_t)box.extent[0]);
            scan_numbers(scan, numbers, (size_t)box.extent[0]);
        }
    }
    scan->extremes.smallest = MIN(scan->extremes.smallest, scan->extremes.largest);
    scan->extremes.rms = sqrt(scan->sum_of_squares / (double)MAX(scan->count, 1));
    arena_free(&scratch);
    return ok;
}

/* Large elements of several finite magnitudes are a bias, in which the differences count. */
static bool looks_like_fill(Extremes extremes)
{
    return extremes.largest >= SMALLEST_FILL && (extremes.smallest_fill == extremes.largest ||
                                                 extremes.smallest_fill >= PRACTICALLY_INFINITE);
}

Values stored_values(Rewriter *rw)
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

bool survey_constants(Rewriter *rw, Extremes *extremes)
{
    Values values = stored_values(rw);
    EACH (value, values) {
        Scan scan;
        if (!scan_tensor(rw, *value, &scan))
            return false;
        scan.extremes.may_be_sentinel = looks_like_fill(scan.extremes);
        extremes[(*value)->id] = scan.extremes;
    }
    return true;
}
