#include "passes/dtype/constants.h"

#include "passes/dtype/retype.h"
#include "weights/convert.h"
#include "weights/rearrange.h"

#include <math.h>

enum { CHUNK = 1 << 14, SAMPLED_ELEMENTS = 1 << 18 };

/* From here on a constant may be what a mask is filled with. Old exports use 1e4. */
#define SMALLEST_FILL 4096.0

const Tensor *stored_floats(const Value *value)
{
    const Node *repeat = made_by(value, OP_ConstantOfShape);
    const Attr *fill = repeat ? find_attr(repeat, "value", ATTR_TENSOR) : NULL;
    const Tensor *tensor = fill ? fill->tensor : value->producer ? NULL : value->tensor;
    return tensor && is_convertible(tensor->dtype) ? tensor : NULL;
}

bool rounds_to_one(float number, Dtype dtype)
{
    float size = fabsf(number), stored, rounded;
    if (size == 1 || fabsf(size - 1) > 0x1p-7F)
        return false;
    narrow(&stored, dtype, &size, 1);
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
        double size = fabsf(numbers[i]);
        if (size == 0 || !isfinite(size))
            continue;
        scan->extremes.largest = MAX(scan->extremes.largest, size);
        scan->extremes.smallest = MIN(scan->extremes.smallest, size);
        scan->sum_of_squares += size * size;
        if (size >= SMALLEST_FILL)
            scan->extremes.least_fill = MIN(scan->extremes.least_fill, size);
        scan->extremes.nears_one |= rounds_to_one(numbers[i], scan->asked);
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
    *scan = (Scan){.extremes = {.smallest = INFINITY, .least_fill = INFINITY},
                   .asked = rw->settings->dtype};
    for (int64_t done = 0; ok && done < count; done += CHUNK) {
        double largest = scan->extremes.largest;
        bool is_usual = largest >= F16_SMALLEST_NORMAL && largest < SMALLEST_FILL;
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

/* Several sizes below NO_BOUND are a bias, whose differences count. */
static bool has_size_of_fill(Extremes extremes)
{
    return extremes.largest >= SMALLEST_FILL &&
           (extremes.least_fill == extremes.largest || extremes.least_fill >= NO_BOUND);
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
        scan.extremes.may_stand_in = has_size_of_fill(scan.extremes);
        extremes[(*value)->id] = scan.extremes;
    }
    return true;
}
