/* For a provider that mixes up its inputs if one of them is not read. */
#include "passes.h"

#include "engine/build.h"

/* y  =>  Reshape(y, Shape(y) + 0 * Sign(Size(input)))
 *
 * It costs no copy. The Sign keeps clean-up from seeing through it in a later run. */
static void tie_to_output(Rewriter *rw, Values unread, Value *y)
{
    rw->root = y->producer;
    rw->scope = "unread_inputs/";
    Value *shape = APPLY(Shape, y), *zero = emit_scalar(rw, I64, 0);
    EACH (value, unread)
        shape = APPLY(Add, shape, APPLY(Mul, APPLY(Sign, APPLY(Size, *value)), zero));
    Value *tied = APPLY(Reshape, y, shape);
    inherit_name(tied, y);
    EACH (out, y->graph->outputs)
        if ((*out)->use.value == y)
            redirect_use(&(*out)->use, tied);
}

bool keep_inputs_read(Rewriter *rw)
{
    enum { SIGN_OPSET = 9 };
    const Graph *graph = rw->model->graph;
    if (provider_since(rw->settings->target.provider, CAN_UNREAD_INPUTS, NO_DTYPE) != NEVER)
        return true;
    Values unread = {0};
    EACH (value, graph->inputs)
        if (!(*value)->uses && !(*value)->tensor && (*value)->type.dtype)
            PUSH(rw->arena, &unread, *value);
    if (!unread.count)
        return true;
    EACH (out, graph->outputs) {
        Value *y = (*out)->use.value;
        if (y->producer && y->type.dtype && opset_of(rw) >= SIGN_OPSET) {
            tie_to_output(rw, unread, y);
            rw->tally->taken++;
            return true;
        }
    }
    add_warning(rw->ledger, "nothing reads the input '%s', which makes %s mix up those after it",
                unread.at[0]->name, rw->settings->target.provider->name);
    return true;
}
