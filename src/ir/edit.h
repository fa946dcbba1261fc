/* Every change to a model's links. */
#pragma once

#include "base/error.h"
#include "ir/ir.h"

/* Records a name as taken. */
void reserve_name(Model *model, const char *name);
/* `hint`, or `hint` with a number if that is taken. */
const char *fresh_name(Model *model, const char *hint);

void import_opset(Model *model, const char *domain, int64_t version);
/* Of the imports from index `first` on, drops those that no node needs. */
void drop_unused_imports(Model *model, size_t first);

/* `owner` is NULL for the main graph. */
Graph *add_graph(Model *model, Node *owner);
/* A value with no producer yet. */
Value *add_value(Graph *graph, const char *name);
void add_initializer(Value *value, const Tensor *tensor);
void add_graph_output(Graph *graph, Value *value, const Declaration *declared);
/* Keeps the first `count`. */
void drop_graph_outputs(Graph *graph, size_t count);
/* Lets the caller override an initializer. */
void list_as_input(Value *initializer);

/* A node with all inputs and outputs omitted, before `before` or else at the end. */
Node *add_node(Graph *graph, Node *before, Op op, int input_count, int output_count);
/* To the end of another graph, where its results then belong. It must have no subgraphs. */
void move_node(Node *node, Graph *graph);
/* To an operator with the same inputs, outputs and attributes. */
void change_op(Node *node, Op op);
/* A new node takes the name and the metadata of one that is about to go. */
void take_identity(Node *node, const Node *old);
/* Adds omitted inputs as needed. */
void set_input(Node *node, int index, Value *value);
/* Later inputs move up. */
void remove_input(Node *node, int index);
/* Omits a range of inputs, and drops all omitted ones from the end. One input must remain. */
void omit_inputs(Node *node, int first, int last);
void set_output(Node *node, int index, Value *value);
/* Adds an attribute, or replaces the one of that name. Copies its list. */
void set_attr(Node *node, Attr attr);
void remove_attr(Node *node, const char *name);
void redirect_use(Use *use, Value *value);

/* For a subgraph's input or output: the value's element type, and no shape. */
const Declaration *declare_like(Model *model, const Value *value);
/* Change what a graph input or output is declared as. Its value_info goes. */
void declare_dtype(Value *port, Dtype dtype);
void declare_size(Value *port, int axis, int64_t size);
/* Brings the value_info, if there is any, up to the value's element type. */
void describe_dtype(Value *value);

/* `replacement` takes the name and value_info of `value`, which gets a fresh name. If `replacement`
 * has another element type, the value_info says so. */
void inherit_name(Value *replacement, Value *value);
/* Whether `replacement` can stand for the graph output `value` under that name. */
bool can_inherit_output(const Value *replacement, const Value *value);
/* Makes all readers of `value` read `replacement`. A graph output keeps its name, through an
 * Identity if `replacement` cannot take it. The graph may need sorting afterwards. */
void replace_value(Value *value, Value *replacement);

/* Turns the output of a Constant node into an initializer, and erases the node. */
void hoist_constant(Node *constant);
/* Erases the node if nothing reads it, and so on up through its producers. */
void erase_if_dead(Node *node);
/* Erases all nodes and initializers that nothing reads. Returns how many. */
size_t erase_dead(Model *model);

/* Puts producers before their readers, moving nothing that is already so. Fails on a cycle. */
MUST_CHECK bool sort_graph(Graph *graph, Error *err);

/* Asserts that links, scopes, names and order are consistent. */
void check_model(const Model *model);
