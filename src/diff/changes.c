/* Gathers the nodes that differ into changes, and counts each change's repeats. */
#include "diff/align.h"

#include "base/text.h"
#include "ir/print.h"
#include "survey/layer_numbers.h"

#include <ctype.h>

/* The nodes of one change in one place. */
typedef struct Hunk {
    Nodes nodes[SIDES];
} Hunk;

typedef struct Gatherer {
    Alignment *alignment;
    Arena *arena;
    int *layers[SIDES];
    uint32_t *parents; /* a union-find over both models' nodes */
    bool shows_sizes;  /* nothing else differs */
} Gatherer;

static uint32_t index_of(const Gatherer *gatherer, int side, const Node *node)
{
    return node->id +
           (side == AFTER ? (uint32_t)gatherer->alignment->model[BEFORE]->nodes.count : 0);
}

static uint32_t root_of(const Gatherer *gatherer, uint32_t index)
{
    uint32_t *parents = gatherer->parents;
    while (parents[index] != index)
        index = parents[index] = parents[parents[index]];
    return index;
}

static bool is_shown(const Gatherer *gatherer, int side, const Node *node)
{
    return node && gatherer->alignment->differs[side][node->id] &&
           (gatherer->shows_sizes || !is_sizes(output(node, 0)));
}

static void unite(Gatherer *gatherer, int side_a, const Node *a, int side_b, const Node *b)
{
    if (is_shown(gatherer, side_a, a) && is_shown(gatherer, side_b, b))
        gatherer->parents[root_of(gatherer, index_of(gatherer, side_a, a))] =
            root_of(gatherer, index_of(gatherer, side_b, b));
}

/* A change ends at the end of a layer, and at a value that both models have, unless that is an
 * output: a cache is returned from the middle of attention. */
static void connect(Gatherer *gatherer, int side, const Node *node)
{
    const Alignment *alignment = gatherer->alignment;
    for (int i = 0; i < node->input_count; i++) {
        const Value *value = input(node, i);
        if (value && value->producer &&
            (!alignment->values[side][value->id] || is_graph_output(value)) &&
            gatherer->layers[side][value->producer->id] == gatherer->layers[side][node->id])
            unite(gatherer, side, node, side, value->producer);
    }
    unite(gatherer, side, node, !side, alignment->nodes[side][node->id]);
    for (int i = 0; i < node->output_count; i++) {
        const Value *other = output(node, i) ? alignment->values[side][output(node, i)->id] : NULL;
        if (other)
            unite(gatherer, side, node, !side, other->producer);
    }
}

/* Names values within a hunk. Values that both models have get letters, the others numbers. */
typedef struct Namer {
    Alignment *alignment;
    Arena *arena;
    Map *names;
    int *counts; /* of numbers, then of letters */
    int side;
    bool is_signature; /* leave out what differs from layer to layer */
    bool shows_sizes;
    const Node *node; /* the one being written */
} Namer;

/* A constant or sizes. */
static const char *literal(const Namer *namer, const Value *value)
{
    if (!value->tensor)
        return sizes_text(value, !namer->is_signature, namer->arena);
    Buffer out = {0};
    if (!is_weight(value)) {
        print_elements(&out, value->tensor);
        bool is_list = value->tensor->rank > 0;
        out.bytes[0] = is_list ? '[' : ' ';
        out.bytes[out.size - 1] = is_list ? ']' : '\0';
        return buffer_finish(&out, namer->arena) + !is_list;
    }
    print_tensor_type(&out, value->tensor);
    return buffer_finish(&out, namer->arena);
}

/* Whether the node's counterpart reads another literal in its place, which is written alike. */
static bool is_mistakable(const Namer *namer, const Value *value, const char *text)
{
    const Node *twin = namer->alignment->nodes[namer->side][namer->node->id];
    for (int i = 0; twin && i < namer->node->input_count; i++) {
        const Value *other = input(twin, i);
        if (input(namer->node, i) == value && other && (other->tensor || is_sizes(other)) &&
            equals(text, literal(namer, other)) &&
            !same_operand(namer->alignment, namer->side == BEFORE ? value : other,
                          namer->side == BEFORE ? other : value))
            return true;
    }
    return false;
}

static const char *literal_name(const Namer *namer, const Value *value)
{
    const char *text = literal(namer, value);
    if (!is_mistakable(namer, value, text))
        return text;
    if (!is_weight(value))
        return arena_printf(namer->arena, "%s %s", dtype_onnx_name(value->type.dtype), text);
    return arena_printf(namer->arena, "%s '%s'", text,
                        namer->is_signature ? "" : printable(namer->arena, value->name));
}

static const char *port_name(const Namer *namer, const Value *value)
{
    char *name = arena_printf(namer->arena, "%s", printable(namer->arena, value->name)), *to = name;
    for (const char *from = name; *from; from++)
        if (!namer->is_signature || !isdigit((unsigned char)*from))
            *to++ = *from;
    *to = '\0';
    return name;
}

static const char *local_name(const Value *value, const void *context)
{
    const Namer *namer = context;
    if (!value->graph->owner && (value->as_input || is_graph_output(value)))
        return port_name(namer, value);
    if (value->tensor || (is_sizes(value) && !namer->shows_sizes))
        return literal_name(namer, value);
    const Value *other = namer->alignment->values[namer->side][value->id];
    const Value *key = namer->side == AFTER && other ? other : value;
    void **slot = map_slot(namer->names, &key, sizeof(const Value *));
    if (!*slot) {
        int number = namer->counts[other != NULL]++;
        *slot = other && number < 26
                    ? arena_printf(namer->arena, "%c", 'a' + number)
                    : arena_printf(namer->arena, "%s%d", other ? "x" : "%", number + 1);
    }
    return *slot;
}

static void write_lines(const Gatherer *gatherer, const Hunk *hunk, bool is_signature,
                        Lines lines[SIDES], Arena *arena)
{
    Map names = {.arena = arena}, places = {.arena = arena};
    int counts[2] = {0};
    for (int side = BEFORE; side < SIDES; side++) {
        Namer namer = {.alignment = gatherer->alignment,
                       .arena = arena,
                       .names = &names,
                       .counts = counts,
                       .side = side,
                       .is_signature = is_signature,
                       .shows_sizes = gatherer->shows_sizes};
        lines[side] = (Lines){0};
        EACH (each, hunk->nodes[side]) {
            const Node *node = namer.node = *each;
            Line line = {.op = printable(arena, node->type)};
            for (int i = 0; i < node->input_count; i++) {
                const Value *value = input(node, i);
                Node **place = value ? map_get(&places, &value->producer, sizeof(Node *)) : NULL;
                if (value)
                    local_name(value, &namer); /* operands are named before results */
                if (place)
                    PUSH(arena, &line.sources, (int)(place - hunk->nodes[side].at));
            }
            *map_slot(&places, each, sizeof(Node *)) = each;
            Buffer text = {0};
            print_node(&text, node, local_name, &namer);
            line.text = buffer_finish(&text, arena);
            PUSH(arena, &lines[side], line);
        }
    }
}

/* Hunks that read alike are one change. */
static Change **change_slot(const Gatherer *gatherer, const Hunk *hunk, Map *changes)
{
    Arena scratch = {0};
    Lines lines[SIDES];
    Buffer key = {0};
    write_lines(gatherer, hunk, true, lines, &scratch);
    for (int side = BEFORE; side < SIDES; side++)
        EACH (line, lines[side])
            buffer_printf(&key, "%d%s\n", side, line->text);
    void **slot = map_slot(changes, key.bytes, key.size);
    buffer_free(&key);
    arena_free(&scratch);
    return (Change **)slot;
}

static void add_passes(const Gatherer *gatherer, const Hunk *hunk, Change *change)
{
    const Model *rewritten = gatherer->alignment->model[AFTER];
    for (int side = BEFORE; side < SIDES; side++) {
        EACH (node, hunk->nodes[side]) {
            /* A model that is read twice gets the same ids. */
            const char *pass = (*node)->id < rewritten->nodes.count
                                   ? rewritten->nodes.at[(*node)->id]->editor
                                   : NULL;
            if (pass && !is_among(change->passes, pass))
                PUSH(gatherer->arena, &change->passes, pass);
        }
    }
}

static void add_hunk(const Gatherer *gatherer, const Hunk *hunk, bool is_rewrite, Map *changes,
                     Diff *diff)
{
    Arena *arena = gatherer->arena;
    int side = hunk->nodes[BEFORE].count ? BEFORE : AFTER, layer = INT32_MAX;
    Change **slot = change_slot(gatherer, hunk, changes);
    if (!*slot) {
        *slot = NEW(arena, Change, 1);
        (*slot)->node =
            printable(arena, node_label(hunk->nodes[side].at[hunk->nodes[side].count - 1]));
        write_lines(gatherer, hunk, false, (*slot)->lines, arena);
        PUSH(arena, &diff->changes, *slot);
    }
    Change *change = *slot;
    change->count++;
    EACH (node, hunk->nodes[side])
        layer = MIN(layer, gatherer->layers[side][(*node)->id]);
    size_t at = change->layers.count;
    while (at && change->layers.at[at - 1] > layer)
        at--;
    if (layer >= 0 && !(at && change->layers.at[at - 1] == layer)) {
        PUSH(arena, &change->layers, layer);
        memmove(&change->layers.at[at + 1], &change->layers.at[at],
                (change->layers.count - 1 - at) * sizeof layer);
        change->layers.at[at] = layer;
    }
    if (is_rewrite)
        add_passes(gatherer, hunk, change);
}

static bool only_sizes_differ(const Alignment *alignment)
{
    for (int side = BEFORE; side < SIDES; side++)
        EACH_GRAPH (graph, alignment->model[side])
            EACH_NODE (node, graph)
                if (alignment->differs[side][node->id] && !is_sizes(output(node, 0)))
                    return false;
    return true;
}

static Gatherer connect_all(Alignment *alignment)
{
    Arena *arena = alignment->arena;
    uint32_t count = (uint32_t)alignment->model[BEFORE]->nodes.count +
                     (uint32_t)alignment->model[AFTER]->nodes.count;
    Gatherer gatherer = {.alignment = alignment,
                         .arena = arena,
                         .parents = NEW(arena, uint32_t, count),
                         .shows_sizes = only_sizes_differ(alignment)};
    for (uint32_t i = 0; i < count; i++)
        gatherer.parents[i] = i;
    for (int side = BEFORE; side < SIDES; side++) {
        Flow flow = trace_flow(alignment->model[side], arena);
        gatherer.layers[side] = number_layers(
            alignment->model[side], find_attentions(alignment->model[side], &flow, arena), arena);
    }
    for (int side = BEFORE; side < SIDES; side++)
        EACH_GRAPH (graph, alignment->model[side])
            EACH_NODE (node, graph)
                connect(&gatherer, side, node);
    /* The one reader of a weight, and of the weight that it became. */
    EACH (descent, alignment->descents)
        unite(&gatherer, BEFORE, sole_reader(descent->before), AFTER, sole_reader(descent->after));
    Values weights = weights_of(alignment->model[BEFORE], arena);
    EACH (weight, weights)
        if (alignment->values[BEFORE][(*weight)->id])
            unite(&gatherer, BEFORE, sole_reader(*weight), AFTER,
                  sole_reader(alignment->values[BEFORE][(*weight)->id]));
    return gatherer;
}

void diff_nodes(Alignment *alignment, bool is_rewrite, Diff *diff)
{
    Arena *arena = alignment->arena;
    Gatherer gatherer = connect_all(alignment);
    Map by_root = {.arena = arena}, changes = {.arena = arena};
    VEC(Hunk *) hunks = {0};
    for (int side = BEFORE; side < SIDES; side++) {
        EACH_GRAPH (graph, alignment->model[side]) {
            EACH_NODE (node, graph) {
                diff->sides[side].nodes++;
                if (!is_shown(&gatherer, side, node)) {
                    diff->sides[side].size_nodes += alignment->differs[side][node->id];
                    continue;
                }
                uint32_t root = root_of(&gatherer, index_of(&gatherer, side, node));
                void **slot = map_slot(&by_root, &root, sizeof root);
                if (!*slot)
                    PUSH(arena, &hunks, *slot = NEW(arena, Hunk, 1));
                PUSH(arena, &((Hunk *)*slot)->nodes[side], node);
            }
        }
    }
    EACH (hunk, hunks)
        add_hunk(&gatherer, *hunk, is_rewrite, &changes, diff);
}
