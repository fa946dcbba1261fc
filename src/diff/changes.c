/* Gathers the nodes that differ into changes, and counts each change's repeats. */
#include "diff/lines.h"

#include "base/buffer.h"
#include "base/text.h"
#include "survey/layer_numbers.h"

typedef struct Gatherer {
    Alignment *alignment;
    Arena *arena;
    int *layers[SIDES]; /* by node id; negative outside the layers */
    uint32_t *parents;  /* a union-find over both models' nodes */
    bool shows_sizes;   /* shape arithmetic is shown, since nothing else differs */
} Gatherer;

/* In the union-find, the second model's nodes follow those of the first. */
static uint32_t index_of(const Gatherer *gatherer, int side, const Node *node)
{
    if (side == BEFORE)
        return node->id;
    return (uint32_t)gatherer->alignment->model[BEFORE]->nodes.count + node->id;
}

static uint32_t root_of(const Gatherer *gatherer, uint32_t index)
{
    uint32_t *parents = gatherer->parents;
    while (parents[index] != index) {
        parents[index] = parents[parents[index]]; /* path halving */
        index = parents[index];
    }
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
 * output: a KV cache is returned from the middle of attention. */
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
    unite(gatherer, side, node, other_side(side), alignment->nodes[side][node->id]);
    for (int i = 0; i < node->output_count; i++) {
        const Value *other = output(node, i) ? alignment->values[side][output(node, i)->id] : NULL;
        if (other)
            unite(gatherer, side, node, other_side(side), other->producer);
    }
}

/* Hunks that read alike are one change. */
static Change **change_slot(const Gatherer *gatherer, const Hunk *hunk, Map *changes)
{
    Arena scratch = {0};
    Lines lines[SIDES];
    Buffer key = {0};
    LineStyle style = {.is_signature = true, .shows_sizes = gatherer->shows_sizes};
    write_lines(gatherer->alignment, hunk, style, lines, &scratch);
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

void insert_number(Arena *arena, Numbers *numbers, int number)
{
    size_t at = numbers->count;
    while (at > 0 && numbers->at[at - 1] > number)
        at--;
    if (at > 0 && numbers->at[at - 1] == number)
        return;
    PUSH(arena, numbers, number);
    memmove(&numbers->at[at + 1], &numbers->at[at], (numbers->count - 1 - at) * sizeof number);
    numbers->at[at] = number;
}

static void add_hunk(const Gatherer *gatherer, const Hunk *hunk, bool is_rewrite, Map *changes,
                     Diff *diff)
{
    Arena *arena = gatherer->arena;
    int side = hunk->nodes[BEFORE].count ? BEFORE : AFTER;
    Nodes nodes = hunk->nodes[side];
    Change **slot = change_slot(gatherer, hunk, changes);
    if (!*slot) {
        *slot = NEW(arena, Change, 1);
        (*slot)->node = printable(arena, node_label(nodes.at[nodes.count - 1]));
        LineStyle style = {.shows_sizes = gatherer->shows_sizes};
        write_lines(gatherer->alignment, hunk, style, (*slot)->lines, arena);
        PUSH(arena, &diff->changes, *slot);
    }
    Change *change = *slot;
    change->count++;
    int layer = INT32_MAX;
    EACH (node, nodes)
        layer = MIN(layer, gatherer->layers[side][(*node)->id]);
    if (layer >= 0)
        insert_number(arena, &change->layers, layer);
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
    EACH (derivation, alignment->derivations)
        unite(&gatherer, BEFORE, sole_reader(derivation->before), AFTER,
              sole_reader(derivation->after));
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
                    if (alignment->differs[side][node->id])
                        diff->sides[side].size_nodes++;
                    continue;
                }
                uint32_t root = root_of(&gatherer, index_of(&gatherer, side, node));
                void **slot = map_slot(&by_root, &root, sizeof root);
                if (!*slot) {
                    *slot = NEW(arena, Hunk, 1);
                    PUSH(arena, &hunks, *slot);
                }
                Hunk *hunk = *slot;
                PUSH(arena, &hunk->nodes[side], node);
            }
        }
    }
    EACH (hunk, hunks)
        add_hunk(&gatherer, *hunk, is_rewrite, &changes, diff);
}
