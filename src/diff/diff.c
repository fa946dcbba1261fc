/* The stages of a diff, and the first of them: what differs outside the nodes and weights. */
#include "diff/diff.h"

#include "base/text.h"
#include "diff/align.h"
#include "diff/describe.h"
#include "ir/print.h"

/* For a difference that the lines of describe_model() do not show. */
static void add_to_both(Arena *arena, Diff *diff, const char *what)
{
    PUSH(arena, &diff->sides[BEFORE].interface, arena_printf(arena, "%s, as before", what));
    PUSH(arena, &diff->sides[AFTER].interface, arena_printf(arena, "%s, changed", what));
}

static Strings port_names(const Graph *graph, Arena *arena)
{
    Strings names = {0};
    EACH (value, graph->inputs)
        PUSH(arena, &names, (*value)->name);
    EACH (out, graph->outputs)
        PUSH(arena, &names, (*out)->use.value->name);
    return names;
}

/* A line spells out only a tensor's type, not a sequence's, a map's or an optional's. */
static void diff_container_type(Alignment *alignment, Diff *diff, const char *port,
                                const Value *value, const Declaration *before,
                                const Declaration *after)
{
    Arena *arena = alignment->arena;
    if (before->dtype == NO_DTYPE && before->origin && after->origin &&
        !same_messages(alignment->models, before->origin, after->origin))
        add_to_both(arena, diff,
                    arena_printf(arena, "the type of %s %s", port, printable(arena, value->name)));
}

/* "(float[4], bool) => (float[4])" */
static const char *graph_type(const Graph *graph, Arena *arena)
{
    Buffer out = {0};
    buffer_printf(&out, "(");
    EACH (value, graph->inputs) {
        buffer_printf(&out, "%s", value == graph->inputs.at ? "" : ", ");
        print_declaration(&out, (*value)->as_input);
    }
    buffer_printf(&out, ") => (");
    EACH (each, graph->outputs) {
        buffer_printf(&out, "%s", each == graph->outputs.at ? "" : ", ");
        print_declaration(&out, (*each)->declared);
    }
    buffer_printf(&out, ")");
    return buffer_finish(&out, arena);
}

static void diff_subgraph_types(const Alignment *alignment, const Node *before, Diff *diff)
{
    Arena *arena = alignment->arena;
    const Node *after = alignment->nodes[BEFORE][before->id];
    EACH (attr, before->attrs) {
        const Attr *other =
            after && attr->kind == ATTR_GRAPH ? find_attr(after, attr->name, ATTR_GRAPH) : NULL;
        if (!other)
            continue;
        const char *types[SIDES] = {graph_type(attr->graphs[0], arena),
                                    graph_type(other->graphs[0], arena)};
        if (equals(types[BEFORE], types[AFTER]))
            continue;
        for (int side = BEFORE; side < SIDES; side++)
            PUSH(arena, &diff->sides[side].interface,
                 printable(arena,
                           arena_printf(arena, "%s of '%s': %s", attr->name,
                                        node_label(side == BEFORE ? before : after), types[side])));
    }
}

/* For two graphs whose ports are described alike. */
static void diff_like_ports(Alignment *alignment, const Graph *a, const Graph *b, Diff *diff)
{
    Arena *arena = alignment->arena;
    if (!equals(join(arena, port_names(a, arena), "\n"), join(arena, port_names(b, arena), "\n")))
        add_to_both(arena, diff, "the order of inputs and outputs");
    for (size_t i = 0; i < MIN(a->outputs.count, b->outputs.count); i++) {
        const Output *before = a->outputs.at[i], *after = b->outputs.at[i];
        const Value *value = before->use.value;
        if (!equals(value->name, after->use.value->name))
            continue;
        if (!same_operand(alignment, value, after->use.value))
            add_to_both(
                arena, diff,
                arena_printf(arena, "the value of output %s", printable(arena, value->name)));
        diff_container_type(alignment, diff, "output", value, before->declared, after->declared);
    }
    for (size_t i = 0; i < MIN(a->inputs.count, b->inputs.count); i++) {
        const Value *before = a->inputs.at[i], *after = b->inputs.at[i];
        if (equals(before->name, after->name))
            diff_container_type(alignment, diff, "input", before, before->as_input,
                                after->as_input);
    }
}

static const char *qualified_name(Arena *arena, const Function *function)
{
    return arena_printf(arena, "%s.%s", function->domain, function->name);
}

static void diff_function_bodies(Alignment *alignment, Diff *diff)
{
    Arena *arena = alignment->arena;
    const Model *a = alignment->model[BEFORE], *b = alignment->model[AFTER];
    Map by_name = {.arena = arena};
    EACH (function, a->functions)
        *map_name_slot(&by_name, qualified_name(arena, function)) = function;
    for (size_t i = 0; i < b->functions.count; i++) {
        const Function *after = &b->functions.at[i];
        const char *name = qualified_name(arena, after);
        const Function *before = map_get_name(&by_name, name);
        if (!before)
            continue;
        /* Overloads share a name, and are taken in order. */
        if (i < a->functions.count && equals(a->functions.at[i].name, after->name))
            before = &a->functions.at[i];
        if (!same_messages(alignment->models, before->origin, after->origin))
            add_to_both(arena, diff,
                        arena_printf(arena, "the body of function %s", printable(arena, name)));
    }
}

/* Gives each side the lines of its description that the other's lacks. */
static void diff_descriptions(const Alignment *alignment, Diff *diff)
{
    Arena *arena = alignment->arena;
    Strings lines[SIDES];
    Map sets[SIDES];
    for (int side = BEFORE; side < SIDES; side++) {
        lines[side] = describe_model(alignment->model[side], arena);
        sets[side] = (Map){.arena = arena};
        EACH (line, lines[side])
            *map_name_slot(&sets[side], *line) = line;
    }
    for (int side = BEFORE; side < SIDES; side++)
        EACH (line, lines[side])
            if (!map_get_name(&sets[other_side(side)], *line))
                PUSH(arena, &diff->sides[side].interface, *line);
}

static void diff_interface(Alignment *alignment, Diff *diff)
{
    const Model *a = alignment->model[BEFORE], *b = alignment->model[AFTER];
    diff_descriptions(alignment, diff);
    if (!diff->sides[BEFORE].interface.count && !diff->sides[AFTER].interface.count)
        diff_like_ports(alignment, a->graph, b->graph, diff);
    EACH_GRAPH (graph, a)
        EACH_NODE (node, graph)
            diff_subgraph_types(alignment, node, diff);
    diff_function_bodies(alignment, diff);
    if (!same_sparse_initializers(alignment->models, a->graph, b->graph))
        add_to_both(alignment->arena, diff, "the sparse initializers");
}

bool diff_models(ModelPair *models, bool is_rewrite, Arena *arena, Diff *diff)
{
    *diff = (Diff){0};
    diff->sides[BEFORE].path = printable(arena, models->a->path);
    diff->sides[AFTER].path = printable(arena, models->b->path);
    Alignment alignment = {.models = models,
                           .arena = arena,
                           .model = {[BEFORE] = models->a, [AFTER] = models->b},
                           .compared = {.arena = arena}};
    align_models(&alignment);
    diff_interface(&alignment, diff);
    diff_weights(&alignment, diff);
    diff_nodes(&alignment, is_rewrite, diff);
    return !models->failed;
}

bool diff_is_empty(const Diff *diff)
{
    const Side *before = &diff->sides[BEFORE], *after = &diff->sides[AFTER];
    return !diff->changes.count && !diff->weights.count && !before->interface.count &&
           !after->interface.count && !before->size_nodes && !after->size_nodes;
}
