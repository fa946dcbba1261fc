#include "io/import.h"

#include "base/text.h"
#include "ir/classify.h"
#include "ir/edit.h"

enum { FIRST_IR_VERSION_WITH_OPSETS = 3 };

typedef struct Scope {
    Graph *graph;
    Map values;
    const struct Scope *outer;
    Values *shadowing; /* values that share their name with one of an outer graph */
    Error *err;
    const Map *functions; /* by function_key() */
} Scope;

static bool import_graph(Graph *graph, const Onnx__GraphProto *proto, const Scope *outer);

static const char *text_of(const char *text)
{
    return text ? text : "";
}

static const Tensor *stub_tensor(const Model *model, const Onnx__TensorProto *stub)
{
    return model->stored.at[stub->data_type];
}

static const char *tensor_name(const Tensor *tensor)
{
    return text_of(((const Onnx__TensorProto *)tensor->origin)->name);
}

static Value *look_up(const Scope *scope, const char *name)
{
    Value *value = NULL;
    for (; scope && !value; scope = scope->outer)
        value = map_get_name(&scope->values, name);
    return value;
}

static Value *define(Scope *scope, const char *name)
{
    Model *model = scope->graph->model;
    void **slot = map_name_slot(&scope->values, name);
    if (!*name) {
        error_set(scope->err, "a value has no name");
        return NULL;
    }
    if (*slot) {
        error_set(scope->err, "the name '%s' is defined twice", name);
        return NULL;
    }
    Value *value = add_value(scope->graph, name);
    *slot = value;
    reserve_name(model, name);
    if (look_up(scope->outer, name))
        PUSH(&model->arena, scope->shadowing, value);
    return value;
}

/* The element type of the tensors in a type, however deep they lie. */
static Dtype innermost_dtype(const Onnx__TypeProto *type)
{
    switch (type ? type->value_case : ONNX__TYPE_PROTO__VALUE__NOT_SET) {
    case ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE: return (Dtype)type->tensor_type->elem_type;
    case ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE:
        return innermost_dtype(type->sequence_type->elem_type);
    case ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE:
        return innermost_dtype(type->optional_type->elem_type);
    default: return NO_DTYPE;
    }
}

static const Declaration *declaration(Arena *arena, const Onnx__ValueInfoProto *info)
{
    Declaration *declared = NEW(arena, Declaration, 1);
    *declared = (Declaration){.rank = UNKNOWN_RANK, .origin = info};
    if (!info->type || info->type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE) {
        declared->item_dtype = innermost_dtype(info->type);
        return declared;
    }
    declared->dtype = (Dtype)info->type->tensor_type->elem_type;
    const Onnx__TensorShapeProto *shape = info->type->tensor_type->shape;
    if (!shape)
        return declared;
    DeclaredDim *dims = NEW(arena, DeclaredDim, shape->n_dim);
    for (size_t i = 0; i < shape->n_dim; i++) {
        const Onnx__TensorShapeProto__Dimension *dim = shape->dim[i];
        bool is_number = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        bool is_name = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
        dims[i].size = is_number ? MAX(dim->dim_value, -1) : -1;
        dims[i].name = is_name && *dim->dim_param ? dim->dim_param : NULL;
    }
    declared->rank = (int)shape->n_dim;
    declared->dims = dims;
    return declared;
}

static bool import_subgraphs(Node *node, Attr *attr, Onnx__GraphProto *const *protos,
                             const Scope *scope)
{
    Model *model = node->graph->model;
    attr->graphs = NEW(&model->arena, Graph *, attr->count);
    for (size_t i = 0; i < attr->count; i++) {
        attr->graphs[i] = add_graph(model, node);
        if (!import_graph(attr->graphs[i], protos[i], scope))
            return false;
    }
    return true;
}

static bool import_attr(Node *node, const Onnx__AttributeProto *proto, const Scope *scope)
{
    Model *model = node->graph->model;
    Attr attr = {.kind = ATTR_OTHER};
    if (*text_of(proto->ref_attr_name)) {
        PUSH(&model->arena, &node->attrs,
             (Attr){
                 .name = text_of(proto->name), .origin = proto, .reference = proto->ref_attr_name});
        return true;
    }
    switch (proto->type) {
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__UNDEFINED:
        return fail(scope->err, "attribute '%s' has no type", text_of(proto->name));
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT:
        attr = (Attr){.kind = ATTR_INT, .i = proto->i};
        break;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT:
        attr = (Attr){.kind = ATTR_FLOAT, .f = proto->f};
        break;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING: {
        Buffer text = {0};
        buffer_append(&text, proto->s.data, proto->s.len);
        attr = (Attr){
            .kind = ATTR_STRING, .count = proto->s.len, .s = buffer_finish(&text, &model->arena)};
        break;
    }
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS:
        attr = (Attr){.kind = ATTR_INTS, .count = proto->n_ints, .ints = proto->ints};
        break;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS:
        attr = (Attr){.kind = ATTR_FLOATS, .count = proto->n_floats, .floats = proto->floats};
        break;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR:
        if (proto->t)
            attr = (Attr){.kind = ATTR_TENSOR, .tensor = stub_tensor(model, proto->t)};
        break;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPH:
        attr = (Attr){.kind = ATTR_GRAPH, .count = 1};
        if (!proto->g)
            return fail(scope->err, "attribute '%s' has no graph", text_of(proto->name));
        if (!import_subgraphs(node, &attr, &proto->g, scope))
            return false;
        break;
    case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPHS:
        attr = (Attr){.kind = ATTR_GRAPHS, .count = proto->n_graphs};
        if (!import_subgraphs(node, &attr, proto->graphs, scope))
            return false;
        break;
    default: break;
    }
    attr.name = text_of(proto->name);
    attr.origin = proto;
    PUSH(&model->arena, &node->attrs, attr);
    return true;
}

static const char *function_key(Arena *arena, const char *domain, const char *name,
                                const char *overload)
{
    return arena_printf(arena, "%s\n%s\n%s", text_of(domain), text_of(name), text_of(overload));
}

static bool create_node(Scope *scope, const Onnx__NodeProto *proto)
{
    const char *type = text_of(proto->op_type), *domain = text_of(proto->domain);
    Op op = op_named(domain, type);
    Node *node = add_node(scope->graph, NULL, op, (int)proto->n_input, (int)proto->n_output);
    node->type = type;
    node->domain = domain;
    node->name = text_of(proto->name);
    node->origin = proto;
    if (scope->functions->count)
        node->function = map_get_name(
            scope->functions, function_key(scope->values.arena, domain, type, proto->overload));
    reserve_name(scope->graph->model, node->name);
    for (int i = 0; i < node->output_count; i++) {
        if (!*proto->output[i])
            continue;
        Value *value = define(scope, proto->output[i]);
        if (!value)
            return fail_in(scope->err, "node '%s'", node_label(node));
        set_output(node, i, value);
    }
    return *type || fail(scope->err, "node '%s' has no operator", node_label(node));
}

/* Passes rely on the operands that a known operator cannot do without, and on "the other operand"
 * of a binary one being the only other. */
static bool check_operands(const Node *node, Error *err)
{
    int needed = op_inputs(node->op);
    if (op_is(node->op, BROADCASTS) || node->op == OP_Concat)
        needed = MAX(needed, MAX(node->input_count, 1));
    for (int i = 0; i < needed; i++)
        if (!input(node, i))
            return fail(err, "%s lacks input %d", node->type, i);
    if (op_is(node->op, BROADCASTS) && op_inputs(node->op) > 1 &&
        node->input_count > op_inputs(node->op))
        return fail(err, "%s takes %d inputs, and has %d", node->type, op_inputs(node->op),
                    node->input_count);
    if (node->op != OP_UNKNOWN && node->op != OP_If && !output(node, 0))
        return fail(err, "%s has no output", node->type);
    return true;
}

static bool link_node(Node *node, const Scope *scope)
{
    const Onnx__NodeProto *proto = node->origin;
    for (int i = 0; i < node->input_count; i++) {
        set_input(node, i, look_up(scope, proto->input[i]));
        if (*proto->input[i] && !input(node, i))
            return fail(scope->err, "input '%s' is not defined", proto->input[i]);
    }
    for (size_t i = 0; i < proto->n_attribute; i++)
        if (!import_attr(node, proto->attribute[i], scope))
            return false;
    if (!check_operands(node, scope->err))
        return false;
    classify_node(node);
    return true;
}

/* Defines every name of the graph, so that nodes may come in any order. */
static bool define_values(Scope *scope, const Onnx__GraphProto *proto)
{
    Model *model = scope->graph->model;
    for (size_t i = 0; i < proto->n_input; i++) {
        Value *value = define(scope, text_of(proto->input[i]->name));
        if (!value)
            return false;
        value->as_input = declaration(&model->arena, proto->input[i]);
        PUSH(&model->arena, &scope->graph->inputs, value);
    }
    for (size_t i = 0; i < proto->n_initializer; i++) {
        const Tensor *tensor = stub_tensor(model, proto->initializer[i]);
        Value *value = map_get_name(&scope->values, tensor_name(tensor));
        /* An initializer may share its name with a graph input, whose default it then is. */
        if (!value || value->tensor)
            value = define(scope, tensor_name(tensor));
        if (!value)
            return false;
        add_initializer(value, tensor);
    }
    for (size_t i = 0; i < proto->n_sparse_initializer; i++) {
        const Onnx__TensorProto *stub = proto->sparse_initializer[i]->values;
        const char *name = stub ? tensor_name(stub_tensor(model, stub)) : "";
        if (!map_get_name(&scope->values, name)) {
            Value *value = add_value(scope->graph, name);
            *map_name_slot(&scope->values, name) = value;
            value->type.dtype = stub ? stub_tensor(model, stub)->dtype : NO_DTYPE;
        }
        reserve_name(model, name);
    }
    for (size_t i = 0; i < proto->n_node; i++)
        if (!create_node(scope, proto->node[i]))
            return false;
    return true;
}

static bool link_graph(const Scope *scope, const Onnx__GraphProto *proto)
{
    Graph *graph = scope->graph;
    Arena *arena = &graph->model->arena;
    EACH_NODE (node, graph)
        if (!link_node(node, scope))
            return fail_in(scope->err, "node '%s'", node_label(node));
    for (size_t i = 0; i < proto->n_output; i++) {
        const char *name = text_of(proto->output[i]->name);
        Value *value = look_up(scope, name);
        if (!value)
            return fail(scope->err, "graph output '%s' is not defined", name);
        add_graph_output(graph, value, declaration(arena, proto->output[i]));
    }
    for (size_t i = 0; i < proto->n_value_info; i++) {
        Value *value = map_get_name(&scope->values, text_of(proto->value_info[i]->name));
        if (value)
            value->described = declaration(arena, proto->value_info[i]);
    }
    return sort_graph(graph, scope->err);
}

static bool import_graph(Graph *graph, const Onnx__GraphProto *proto, const Scope *outer)
{
    Arena scratch = {0};
    Scope scope = {.graph = graph,
                   .values = {.arena = &scratch},
                   .outer = outer,
                   .shadowing = outer->shadowing,
                   .err = outer->err,
                   .functions = outer->functions};
    graph->name = text_of(proto->name);
    graph->origin = proto;
    bool ok = define_values(&scope, proto) && link_graph(&scope, proto);
    arena_free(&scratch);
    return ok;
}

static Function function_of(const Onnx__FunctionProto *proto)
{
    Function function = {
        .domain = text_of(proto->domain), .name = text_of(proto->name), .origin = proto};
    for (size_t i = 0; i < proto->n_node; i++) {
        Op op = op_named(text_of(proto->node[i]->domain), text_of(proto->node[i]->op_type));
        if (op == OP_Softmax || op_is(op, IS_ATTENTION))
            function.attends = true;
    }
    return function;
}

/* Whether the body's operators mean the same under the model's opsets as under the function's. */
static bool fits_opsets(const Graph *body, const Onnx__FunctionProto *proto)
{
    EACH_NODE (node, body) {
        Schemas history = schemas_of(node->domain, node->type);
        for (size_t i = 0; i < proto->n_opset_import && history.count; i++) {
            const char *domain = text_of(proto->opset_import[i]->domain);
            if (equals(is_onnx_domain(domain) ? "" : domain, history.at->domain) &&
                schema_in_force(history, proto->opset_import[i]->version, UNRELEASED) !=
                    node->schema)
                return false;
        }
        EACH (attr, node->attrs) {
            for (size_t i = 0; holds_graphs(attr) && i < attr->count; i++) {
                const Onnx__GraphProto *inner = attr->graphs[i]->origin;
                if (inner->n_sparse_initializer || !fits_opsets(attr->graphs[i], proto))
                    return false;
            }
        }
    }
    return true;
}

static Onnx__ValueInfoProto **untyped_values(Arena *arena, char **names, size_t count)
{
    Onnx__ValueInfoProto **values = NEW(arena, Onnx__ValueInfoProto *, count);
    for (size_t i = 0; i < count; i++) {
        values[i] = NEW(arena, Onnx__ValueInfoProto, 1);
        onnx__value_info_proto__init(values[i]);
        values[i]->name = names[i];
    }
    return values;
}

/* A body that cannot be read is no error, since the function is written as it came. */
static void import_body(Function *function, Model *library, const Map *functions)
{
    const Onnx__FunctionProto *proto = function->origin;
    Onnx__GraphProto *graph = NEW(&library->arena, Onnx__GraphProto, 1);
    onnx__graph_proto__init(graph);
    graph->n_node = proto->n_node;
    graph->node = proto->node;
    graph->n_input = proto->n_input;
    graph->input = untyped_values(&library->arena, proto->input, proto->n_input);
    graph->n_output = proto->n_output;
    graph->output = untyped_values(&library->arena, proto->output, proto->n_output);
    for (size_t i = 0; i < proto->n_opset_import; i++)
        import_opset(library, text_of(proto->opset_import[i]->domain),
                     proto->opset_import[i]->version);

    Scope top = {.shadowing = &(Values){0}, .err = &(Error){.message = ""}, .functions = functions};
    Graph *body = add_graph(library, NULL);
    Node defaults = {.graph = body};
    bool ok = import_graph(body, graph, &top);
    for (size_t i = 0; ok && i < proto->n_attribute_proto; i++)
        ok = import_attr(&defaults, proto->attribute_proto[i], &top);
    function->defaults = defaults.attrs;
    function->body = ok && fits_opsets(body, proto) ? body : NULL;
}

static void import_functions(Model *model, const Onnx__ModelProto *proto, Map *by_key)
{
    if (!proto->n_functions)
        return;
    for (size_t i = 0; i < proto->n_functions; i++)
        PUSH(&model->arena, &model->functions, function_of(proto->functions[i]));
    EACH (function, model->functions) {
        const Onnx__FunctionProto *origin = function->origin;
        *map_name_slot(by_key, function_key(by_key->arena, origin->domain, origin->name,
                                            origin->overload)) = function;
    }
    Model *library = model_new();
    model->library = library;
    library->stored = model->stored;
    EACH (opset, model->opsets)
        import_opset(library, opset->domain, opset->version);
    EACH (function, model->functions)
        import_body(function, library, by_key);
}

bool import_model(Model *model, const Onnx__ModelProto *proto, Error *err)
{
    if (!proto->graph)
        return fail(err, "is not an ONNX model: it has no graph");
    model->origin = proto;
    model->ir_version = proto->ir_version;
    model->is_trainable = proto->n_training_info > 0;
    for (size_t i = 0; i < proto->n_opset_import; i++) {
        const Onnx__OperatorSetIdProto *opset = proto->opset_import[i];
        PUSH(&model->arena, &model->opsets,
             (Opset){.domain = text_of(opset->domain), .version = opset->version, .origin = opset});
    }
    if (!model->opsets.count && model->ir_version >= FIRST_IR_VERSION_WITH_OPSETS)
        return fail(err, "is truncated or incomplete: it imports no opset");
    Map functions = {.arena = &model->arena};
    import_functions(model, proto, &functions);

    Values shadowing = {0};
    Scope top = {.shadowing = &shadowing, .err = err, .functions = &functions};
    if (!import_graph(add_graph(model, NULL), proto->graph, &top))
        return false;
    /* With these renamed, a pass may use an outer value anywhere within its scope. */
    EACH (value, shadowing)
        (*value)->name = fresh_name(model, (*value)->name);
    return true;
}
