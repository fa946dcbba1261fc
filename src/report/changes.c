#include "report/changes.h"

#include "base/text.h"

/* Of a longer run of lines, the first and last few are shown. */
enum { LONGEST_RUN = 6, LINES_AT_EACH_END = 1, OPERATORS_NAMED = 6 };

static const char *const side_names[SIDES] = {"before", "after"};

typedef struct Printer {
    Buffer *out;
    bool in_colour;
    Arena arena;
} Printer;

/* The first character decides the colour, as in a unified diff. */
PRINTF(2, 3) static void print_line(Printer *printer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const char *text = arena_vprintf(&printer->arena, format, args);
    va_end(args);
    const char *colour = *text == '-'   ? "\033[31m"
                         : *text == '+' ? "\033[32m"
                         : *text == '@' ? "\033[36m"
                                        : "";
    bool is_coloured = printer->in_colour && *colour;
    buffer_printf(printer->out, "%s%s%s\n", is_coloured ? colour : "", text,
                  is_coloured ? "\033[0m" : "");
}

const char *change_title(Arena *arena, const Change *change)
{
    size_t layers = change->layers.count;
    Strings passes = {0};
    EACH (pass, change->passes)
        if (change->passes.count == 1 || !equals(*pass, "clean-up"))
            PUSH(arena, &passes, *pass);
    Buffer title = {0};
    buffer_printf(&title, "%s%s", join(arena, passes, ", "), passes.count ? ": " : "");
    if (layers)
        buffer_printf(&title, "%s", format_layers(arena, change->layers.at, layers));
    if (!layers || change->count == 1)
        buffer_printf(&title, "%sat '%s'", layers ? ", " : "", change->node);
    if (change->count > MAX(layers, 1))
        buffer_printf(&title, ", %zu times", change->count);
    return buffer_finish(&title, arena);
}

/* Such an operator says more about a change than one that moves elements about. */
static bool computes(const char *type)
{
    Op op = op_named("", type) ? op_named("", type) : op_named(MS_DOMAIN, type);
    return op_is(op, IS_MATMUL | IS_ATTENTION | NORMALIZES | REDUCES) || op == OP_Softmax ||
           op == OP_Cos;
}

/* "Mul x4, Slice x2, ..." for the most frequent operators. */
static const char *count_operators(Arena *arena, const Line *first, const Line *end)
{
    typedef struct Count {
        const char *op;
        size_t count;
    } Count;
    VEC(Count) counts = {0};
    for (const Line *line = first; line < end; line++) {
        size_t at = 0;
        while (at < counts.count && !equals(counts.at[at].op, line->op))
            at++;
        if (at == counts.count)
            PUSH(arena, &counts, (Count){.op = line->op});
        counts.at[at].count++;
    }
    Strings words = {0};
    const bool computing_first[] = {true, false};
    for (size_t i = 0; i < COUNT(computing_first); i++)
        EACH (each, counts)
            if (computes(each->op) == computing_first[i] && words.count < OPERATORS_NAMED)
                PUSH(arena, &words,
                     each->count > 1 ? arena_printf(arena, "%s x%zu", each->op, each->count)
                                     : each->op);
    return arena_printf(arena, "%s%s", join(arena, words, ", "),
                        words.count < counts.count ? ", ..." : "");
}

static void print_lines(Printer *printer, char sign, Lines lines)
{
    for (size_t i = 0; i < lines.count; i++) {
        if (lines.count > LONGEST_RUN && i == LINES_AT_EACH_END) {
            size_t end = lines.count - LINES_AT_EACH_END;
            print_line(printer, "%c ... %zu nodes: %s", sign, end - i,
                       count_operators(&printer->arena, lines.at + i, lines.at + end));
            i = end;
        }
        print_line(printer, "%c %s", sign, lines.at[i].text);
    }
}

const char *weight_change_types(Arena *arena, const WeightChange *change)
{
    const char *before = change->types[BEFORE], *after = change->types[AFTER];
    return *before && *after && (change->fate != CHANGED || !equals(before, after))
               ? arena_printf(arena, "%s -> %s", before, after)
           : *before ? before
                     : after;
}

const char *weight_change_subject(Arena *arena, const WeightChange *change)
{
    if (!change->role)
        return change->name;
    if (!change->layers.count)
        return change->role;
    return arena_printf(arena, "%s, %s", change->role,
                        format_layers(arena, change->layers.at, change->layers.count));
}

static char sign_of(Fate fate)
{
    if (fate == ADDED)
        return '+';
    return fate == REMOVED ? '-' : ' ';
}

/* Exporters' names say little where the role is known, unless it is just the values that differ. */
static void print_weight_change(Printer *printer, const WeightChange *change)
{
    Arena *arena = &printer->arena;
    Strings notes = {0};
    if (change->role)
        PUSH(arena, &notes, weight_change_subject(arena, change));
    if (!change->role || equals(change->types[BEFORE], change->types[AFTER]))
        PUSH(arena, &notes,
             arena_printf(arena, "'%s'%s", change->name, change->count > 1 ? ", ..." : ""));
    print_line(printer, "%c %zu %s: %s (%s)", sign_of(change->fate), change->count,
               fate_name(change->fate), weight_change_types(arena, change),
               join(arena, notes, "; "));
}

static void print_totals(Printer *printer, const Diff *diff)
{
    Arena *arena = &printer->arena;
    const Side *before = &diff->sides[BEFORE], *after = &diff->sides[AFTER];
    if (diff->weights.count)
        print_line(printer, "@@ weights @@");
    EACH (change, diff->weights)
        print_weight_change(printer, *change);
    print_line(printer, "@@ total @@");
    const char *sizes = before->size_nodes || after->size_nodes
                            ? arena_printf(arena, " (shape arithmetic, not shown: -%zu +%zu)",
                                           before->size_nodes, after->size_nodes)
                            : "";
    print_line(printer, "  nodes %zu -> %zu%s; weights %zu -> %zu, %s -> %s", before->nodes,
               after->nodes, sizes, before->weights, after->weights,
               format_size(arena, before->weight_bytes), format_size(arena, after->weight_bytes));
}

void print_diff(Buffer *out, const Diff *diff, bool in_colour)
{
    if (diff_is_empty(diff))
        return;
    Printer printer = {.out = out, .in_colour = in_colour};
    print_line(&printer, "--- %s", diff->sides[BEFORE].path);
    print_line(&printer, "+++ %s", diff->sides[AFTER].path);
    if (diff->sides[BEFORE].interface.count || diff->sides[AFTER].interface.count)
        print_line(&printer, "@@ interface @@");
    for (int side = BEFORE; side < SIDES; side++)
        EACH (line, diff->sides[side].interface)
            print_line(&printer, "%c %s", "-+"[side], *line);
    EACH (change, diff->changes) {
        print_line(&printer, "@@ %s @@", change_title(&printer.arena, *change));
        for (int side = BEFORE; side < SIDES; side++)
            print_lines(&printer, "-+"[side], (*change) -> lines[side]);
    }
    print_totals(&printer, diff);
    arena_free(&printer.arena);
}

static void add_layers(cJSON *item, Numbers layers)
{
    cJSON *list = cJSON_AddArrayToObject(item, "layers");
    EACH (layer, layers)
        cJSON_AddItemToArray(list, cJSON_CreateNumber(*layer));
}

static void add_change(cJSON *item, const Change *change)
{
    add_texts(item, "passes", change->passes);
    add_layers(item, change->layers);
    cJSON_AddNumberToObject(item, "count", (double)change->count);
    add_text(item, "node", change->node);
    for (int side = BEFORE; side < SIDES; side++) {
        cJSON *lines = cJSON_AddArrayToObject(item, side_names[side]);
        EACH (line, change->lines[side])
            add_text(lines, NULL, line->text);
    }
}

void add_diff(cJSON *parent, const Diff *diff)
{
    cJSON_AddBoolToObject(parent, "same", diff_is_empty(diff));
    for (const Side *side = diff->sides; side < diff->sides + SIDES; side++) {
        cJSON *item = cJSON_AddObjectToObject(parent, side_names[side - diff->sides]);
        add_text(item, "path", side->path);
        add_texts(item, "interface", side->interface);
        cJSON_AddNumberToObject(item, "nodes", (double)side->nodes);
        cJSON_AddNumberToObject(item, "shape_nodes", (double)side->size_nodes);
        cJSON_AddNumberToObject(item, "weights", (double)side->weights);
        cJSON_AddNumberToObject(item, "weight_bytes", (double)side->weight_bytes);
    }
    cJSON *changes = cJSON_AddArrayToObject(parent, "changes"),
          *weights = cJSON_AddArrayToObject(parent, "weights");
    EACH (change, diff->changes)
        add_change(add_item(changes), *change);
    EACH (change, diff->weights) {
        cJSON *item = add_item(weights);
        add_text(item, "fate", fate_name((*change)->fate));
        cJSON_AddNumberToObject(item, "count", (double)(*change)->count);
        add_text(item, "name", (*change)->name);
        add_text(item, "role", (*change)->role);
        add_layers(item, (*change)->layers);
        for (int side = BEFORE; side < SIDES; side++)
            add_text(item, side_names[side],
                     *(*change)->types[side] ? (*change)->types[side] : NULL);
    }
}
