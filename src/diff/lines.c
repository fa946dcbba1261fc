#include "diff/lines.h"

#include "base/text.h"
#include "ir/print.h"

#include <ctype.h>

enum { LETTERS = 26 };

/* The names that a hunk's values have been given so far. */
typedef struct Names {
    Map by_value; /* a pair of values is under that of the first model */
    int paired, unpaired;
} Names;

typedef struct Namer {
    Alignment *alignment;
    Arena *arena;
    Names *names;
    LineStyle style;
    int side;
    const Node *node; /* the one being written */
} Namer;

/* A weight as its type, a small constant as its elements, or sizes as their formula. */
static const char *literal(const Namer *namer, const Value *value)
{
    if (!value->tensor)
        return sizes_text(value, !namer->style.is_signature, namer->arena);
    Buffer out = {0};
    if (is_weight(value)) {
        print_tensor_type(&out, value->tensor);
        return buffer_finish(&out, namer->arena);
    }
    /* The printer's braces become brackets around a list, and go from around a scalar. */
    print_elements(&out, value->tensor);
    int length = (int)out.size - 2;
    const char *elements = buffer_finish(&out, namer->arena) + 1;
    if (value->tensor->rank == 0)
        return arena_printf(namer->arena, "%.*s", length, elements);
    return arena_printf(namer->arena, "[%.*s]", length, elements);
}

/* Whether the node's counterpart reads another literal in its place, which is written alike. */
static bool is_mistakable(const Namer *namer, const Value *value, const char *text)
{
    const Node *counterpart = namer->alignment->nodes[namer->side][namer->node->id];
    for (int i = 0; counterpart && i < namer->node->input_count; i++) {
        const Value *other = input(counterpart, i);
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
                        namer->style.is_signature ? "" : printable(namer->arena, value->name));
}

/* A signature leaves out the digits, which number the layer. */
static const char *port_name(const Namer *namer, const Value *value)
{
    const char *name = printable(namer->arena, value->name);
    if (!namer->style.is_signature)
        return name;
    char *stripped = NEW(namer->arena, char, strlen(name) + 1);
    size_t length = 0;
    for (; *name; name++)
        if (!isdigit((unsigned char)*name))
            stripped[length++] = *name;
    return stripped;
}

/* a to z and then x27, x28, ... for values that both models have; %1, %2, ... for the others. */
static char *next_name(const Namer *namer, bool is_paired)
{
    Names *names = namer->names;
    if (!is_paired) {
        names->unpaired++;
        return arena_printf(namer->arena, "%%%d", names->unpaired);
    }
    names->paired++;
    if (names->paired <= LETTERS)
        return arena_printf(namer->arena, "%c", 'a' + names->paired - 1);
    return arena_printf(namer->arena, "x%d", names->paired);
}

static const char *local_name(const Value *value, const void *context)
{
    const Namer *namer = context;
    if (!value->graph->owner && (value->as_input || is_graph_output(value)))
        return port_name(namer, value);
    if (value->tensor || (is_sizes(value) && !namer->style.shows_sizes))
        return literal_name(namer, value);
    const Value *other = namer->alignment->values[namer->side][value->id];
    const Value *key = namer->side == AFTER && other ? other : value;
    void **slot = map_slot(&namer->names->by_value, &key, sizeof(const Value *));
    if (!*slot)
        *slot = next_name(namer, other != NULL);
    return *slot;
}

static Lines write_side(Namer *namer, Nodes nodes)
{
    Arena *arena = namer->arena;
    Map places = {.arena = arena}; /* where each node that has been written is in `nodes` */
    Lines lines = {0};
    EACH (each, nodes) {
        const Node *node = *each;
        namer->node = node;
        Line line = {.op = printable(arena, node->type)};
        for (int i = 0; i < node->input_count; i++) {
            const Value *value = input(node, i);
            if (!value)
                continue;
            local_name(value, namer); /* so that operands are named before results */
            Node **place = map_get(&places, &value->producer, sizeof(Node *));
            if (place)
                PUSH(arena, &line.sources, (int)(place - nodes.at));
        }
        *map_slot(&places, each, sizeof(Node *)) = each;
        Buffer text = {0};
        print_node(&text, node, local_name, namer);
        line.text = buffer_finish(&text, arena);
        PUSH(arena, &lines, line);
    }
    return lines;
}

/* ---- Nodes that differ in attributes alone ---- */

static const char *attribute_text(const Attr *attr, Arena *arena)
{
    Buffer text = {0};
    print_attribute(&text, attr);
    return buffer_finish(&text, arena);
}

/* What the node has in place of its counterpart's attributes. Sets *has_equal if some are equal. */
static Strings own_attributes(const Node *node, const Node *counterpart, bool *has_equal,
                              Arena *arena)
{
    Strings own = {0};
    EACH (attr, node->attrs) {
        const Attr *other = find_attr(counterpart, attr->name, attr->kind);
        const char *text = attribute_text(attr, arena);
        if (other && equals(text, attribute_text(other, arena)))
            *has_equal = true;
        else
            PUSH(arena, &own, text);
    }
    EACH (other, counterpart->attrs)
        if (!find_attr(node, other->name, other->kind))
            PUSH(arena, &own, arena_printf(arena, "no %s", printable(arena, other->name)));
    return own;
}

static const char *without_attributes(Namer *namer, const Node *node)
{
    Node bare = *node;
    bare.attrs = (Attrs){0};
    namer->node = node;
    Buffer text = {0};
    print_node(&text, &bare, local_name, namer);
    return buffer_finish(&text, namer->arena);
}

/* A short line with no other attribute says it as well, and says where. */
static void show_attributes_alone(Namer namers[SIDES], const Node *const nodes[SIDES],
                                  Line *lines[SIDES])
{
    enum { SHORT_LINE = 60 };
    Arena *arena = namers[BEFORE].arena;
    const char *bare = without_attributes(&namers[BEFORE], nodes[BEFORE]);
    bool has_equal = false;
    Strings own[SIDES];
    for (int side = BEFORE; side < SIDES; side++)
        own[side] = own_attributes(nodes[side], nodes[other_side(side)], &has_equal, arena);
    if (!own[BEFORE].count || (!has_equal && strlen(bare) <= SHORT_LINE) ||
        !equals(bare, without_attributes(&namers[AFTER], nodes[AFTER])))
        return;
    for (int side = BEFORE; side < SIDES; side++)
        lines[side]->text =
            arena_printf(arena, "%s <%s>", lines[side]->op, join(arena, own[side], ", "));
}

void write_lines(Alignment *alignment, const Hunk *hunk, LineStyle style, Lines lines[SIDES],
                 Arena *arena)
{
    Names names = {.by_value = {.arena = arena}};
    Namer namers[SIDES];
    for (int side = BEFORE; side < SIDES; side++) {
        namers[side] = (Namer){
            .alignment = alignment, .arena = arena, .names = &names, .style = style, .side = side};
        lines[side] = write_side(&namers[side], hunk->nodes[side]);
    }
    Map line_by_node = {.arena = arena};
    for (size_t i = 0; i < lines[AFTER].count; i++)
        *map_slot(&line_by_node, &hunk->nodes[AFTER].at[i], sizeof(Node *)) = &lines[AFTER].at[i];
    for (size_t i = 0; i < lines[BEFORE].count; i++) {
        const Node *node = hunk->nodes[BEFORE].at[i],
                   *counterpart = alignment->nodes[BEFORE][node->id];
        Line *other = map_get(&line_by_node, &counterpart, sizeof(Node *));
        if (other)
            show_attributes_alone(namers, (const Node *[]){node, counterpart},
                                  (Line *[]){&lines[BEFORE].at[i], other});
    }
}
