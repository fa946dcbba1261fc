#include "engine/scan.h"

#include "ir/classify.h"

enum { TOKEN_AXIS = 1 };

static Value *add_body_input(Graph *body, const Value *like)
{
    Value *value = add_value(body, fresh_name(body->model, "step_input"));
    value->as_input = declare_like(body->model, like);
    value->type = (Type){.dtype = like->type.dtype, .rank = UNKNOWN_RANK};
    PUSH(&body->model->arena, &body->inputs, value);
    return value;
}

static Value *add_result(Node *scan, int index, const Value *like)
{
    Value *value = add_value(scan->graph, fresh_name(scan->graph->model, "scanned"));
    value->type = (Type){.dtype = like->type.dtype, .rank = UNKNOWN_RANK};
    set_output(scan, index, value);
    return value;
}

/* Returns the token's result. */
static Value *fill_body(Rewriter *rw, Graph *body, const Value *state, Values sequences,
                        EmitStep *step, const void *context)
{
    Node *root = rw->root;
    Value *carried = add_body_input(body, state);
    Values token = {0};
    EACH (sequence, sequences)
        PUSH(rw->arena, &token, add_body_input(body, *sequence));
    /* New nodes go before the root, so the body needs one. */
    rw->root = add_node(body, NULL, OP_Identity, 1, 1);
    rw->root->name = fresh_name(rw->model, "step");
    Value *result = step(rw, &carried, token, context);
    add_graph_output(body, carried, declare_like(rw->model, carried));
    add_graph_output(body, result, declare_like(rw->model, result));
    erase_if_dead(rw->root);
    rw->root = root;
    return result;
}

static Value *emit_single_step(Rewriter *rw, Value **state, Values sequences, EmitStep *step,
                               const void *context)
{
    Values token = {0};
    EACH (sequence, sequences)
        PUSH(rw->arena, &token,
             emit_on_axes(rw, OP_Squeeze, *sequence, INTS(TOKEN_AXIS), NO_ATTRS));
    return emit_on_axes(rw, OP_Unsqueeze, step(rw, state, token, context), INTS(TOKEN_AXIS),
                        NO_ATTRS);
}

Value *emit_scan(Rewriter *rw, Value **state, Values sequences, EmitStep *step, const void *context)
{
    const Type *first = &sequences.at[0]->type;
    if (first->rank > TOKEN_AXIS && dim_is(first->dims[TOKEN_AXIS], 1))
        return emit_single_step(rw, state, sequences, step, context);
    Model *model = rw->model;
    Node *scan = add_node(rw->root->graph, rw->root, OP_UNKNOWN, 1 + (int)sequences.count, 2);
    scan->type = "Scan";
    scan->domain = "";
    scan->name = fresh_name(model, "Scan");
    Graph *body = add_graph(model, scan);
    body->name = scan->name;
    Int64s axes = {0};
    set_input(scan, 0, *state);
    for (size_t i = 0; i < sequences.count; i++) {
        set_input(scan, 1 + (int)i, sequences.at[i]);
        PUSH(rw->arena, &axes, TOKEN_AXIS);
    }
    Graph **graphs = arena_copy(&model->arena, &body, 1, sizeof(Graph *));
    set_attr(scan, (Attr){.name = "body", .kind = ATTR_GRAPH, .count = 1, .graphs = graphs});
    set_attr(scan, (Attr)INT(num_scan_inputs, (int64_t)sequences.count));
    set_attr(scan, (Attr)LIST(scan_input_axes, axes));
    set_attr(scan, (Attr)LIST(scan_output_axes, INTS(TOKEN_AXIS)));
    const Value *result = fill_body(rw, body, *state, sequences, step, context);
    *state = add_result(scan, 0, *state);
    Value *results = add_result(scan, 1, result);
    classify_node(scan);
    return results;
}
