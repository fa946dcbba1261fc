/* Some providers, such as OpenVINO, mix up the model's inputs if one of them has no reader. For
 * those, an output is made to depend on each such input, in a way that changes no result. */
#include "passes/passes.h"

#include "engine/build.h"
#include "engine/opset.h"

/* The input's first element, or 0 if it has none. Reading only its shape would not do: a later
 * clean-up could take that size from another input. */
static Value *emit_first_element(Rewriter *rw, Value *input)
{
    Value *first = emit_slice(rw, APPLY(Reshape, input, emit_ints(rw, INTS(-1))), 0, 0, 1);
    return emit(rw, OP_ReduceSum, IN(emit_cast(rw, first, I64)), NO_ATTRS);
}

/* y  =>  Reshape(y, Shape(y) + 0 * input[0]), which costs no copy. */
static void tie_to_output(Rewriter *rw, Values unread, Value *y)
{
    rw->root = y->producer;
    rw->scope = "unread_inputs/";
    Value *shape = APPLY(Shape, y), *zero = emit_scalar(rw, I64, 0);
    EACH (value, unread)
        shape = APPLY(Add, shape, APPLY(Mul, emit_first_element(rw, *value), zero));
    Value *tied = APPLY(Reshape, y, shape);
    inherit_name(tied, y);
    EACH (out, y->graph->outputs)
        if ((*out)->use.value == y)
            redirect_use(&(*out)->use, tied);
}

bool keep_inputs_read(Rewriter *rw)
{
    const Graph *graph = rw->model->graph;
    if (provider_since(rw->settings->target.provider, CAN_UNREAD_INPUTS, NO_DTYPE) != NEVER)
        return true;
    Values unread = {0};
    EACH (value, graph->inputs)
        if (!(*value)->uses && !(*value)->tensor && dtype_is_number((*value)->type.dtype))
            PUSH(rw->arena, &unread, *value);
    if (!unread.count)
        return true;
    EACH (out, graph->outputs) {
        Value *y = (*out)->use.value;
        if (y->producer && y->type.dtype && opset_of(rw) >= OPSET_WITH_SLICE_INPUTS) {
            tie_to_output(rw, unread, y);
            count_taken(rw, 1);
            return true;
        }
    }
    warn_user(rw, "no node reads the input '%s', which makes %s mix up the inputs after it",
              unread.at[0]->name, rw->settings->target.provider->name);
    return true;
}
