#include "diff/diff.h"

#include "base/text.h"
#include "diff/align.h"
#include "diff/interface.h"
#include "ir/print.h"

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
static void diff_other_type(Alignment *alignment, Diff *diff, const char *port, const Value *value,
                            const Declaration *before, const Declaration *after)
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
        for (int side = BEFORE; side < SIDES && !equals(types[BEFORE], types[AFTER]); side++)
            PUSH(arena, &diff->sides[side].interface,
                 printable(arena,
                           arena_printf(arena, "%s of '%s': %s", attr->name,
                                        node_label(side == BEFORE ? before : after), types[side])));
    }
}

/* What the lines of the interface do not show. */
static void diff_insides(Alignment *alignment, Diff *diff)
{
    Arena *arena = alignment->arena;
    const Model *a = alignment->model[BEFORE], *b = alignment->model[AFTER];
    bool has_same_lines =
        !diff->sides[BEFORE].interface.count && !diff->sides[AFTER].interface.count;
    if (has_same_lines && !equals(join(arena, port_names(a->graph, arena), "\n"),
                                  join(arena, port_names(b->graph, arena), "\n")))
        add_to_both(arena, diff, "the order of inputs and outputs");
    for (size_t i = 0; has_same_lines && i < MIN(a->graph->outputs.count, b->graph->outputs.count);
         i++) {
        const Value *before = a->graph->outputs.at[i]->use.value,
                    *after = b->graph->outputs.at[i]->use.value;
        if (equals(before->name, after->name) && !same_operand(alignment, before, after))
            add_to_both(
                arena, diff,
                arena_printf(arena, "the value of output %s", printable(arena, before->name)));
        if (equals(before->name, after->name))
            diff_other_type(alignment, diff, "output", before, a->graph->outputs.at[i]->declared,
                            b->graph->outputs.at[i]->declared);
    }
    for (size_t i = 0; has_same_lines && i < MIN(a->graph->inputs.count, b->graph->inputs.count);
         i++) {
        const Value *before = a->graph->inputs.at[i], *after = b->graph->inputs.at[i];
        if (equals(before->name, after->name))
            diff_other_type(alignment, diff, "input", before, before->as_input, after->as_input);
    }
    EACH_GRAPH (graph, a)
        EACH_NODE (node, graph)
            diff_subgraph_types(alignment, node, diff);
    Map functions = {.arena = arena};
    EACH (function, a->functions)
        *map_name_slot(&functions, arena_printf(arena, "%s.%s", function->domain, function->name)) =
            function;
    EACH (function, b->functions) {
        const char *name = arena_printf(arena, "%s.%s", function->domain, function->name);
        size_t index = (size_t)(function - b->functions.at);
        const Function *old = map_get_name(&functions, name);
        /* Overloads share a name, and are taken in order. */
        if (old && index < a->functions.count &&
            equals(a->functions.at[index].name, function->name))
            old = &a->functions.at[index];
        if (old && !same_messages(alignment->models, old->origin, function->origin))
            add_to_both(arena, diff,
                        arena_printf(arena, "the body of function %s", printable(arena, name)));
    }
    if (!same_sparse_initializers(alignment->models, a->graph, b->graph))
        add_to_both(arena, diff, "the sparse initializers");
}

static void diff_interface(Alignment *alignment, Diff *diff)
{
    Arena *arena = alignment->arena;
    Strings lines[SIDES];
    Map sets[SIDES] = {{arena}, {arena}};
    for (int side = BEFORE; side < SIDES; side++) {
        lines[side] = interface_lines(alignment->model[side], arena);
        EACH (line, lines[side])
            *map_name_slot(&sets[side], *line) = line;
    }
    for (int side = BEFORE; side < SIDES; side++)
        EACH (line, lines[side])
            if (!map_get_name(&sets[!side], *line))
                PUSH(arena, &diff->sides[side].interface, *line);
    diff_insides(alignment, diff);
}

bool diff_models(ModelPair *models, bool is_rewrite, Arena *arena, Diff *diff)
{
    *diff =
        (Diff){.sides = {{printable(arena, models->a->path)}, {printable(arena, models->b->path)}}};
    Alignment alignment = {.models = models,
                           .arena = arena,
                           .model = {models->a, models->b},
                           .verdicts = {.arena = arena}};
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
