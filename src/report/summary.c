#include "report/summary.h"

#include "base/map.h"
#include "base/text.h"

enum { LABEL_WIDTH = 19 };

PRINTF(3, 4) static void print_row(Buffer *out, const char *label, const char *format, ...)
{
    Arena arena = {0};
    va_list args;
    va_start(args, format);
    buffer_printf(out, "%-*s%s\n", LABEL_WIDTH, label,
                  printable(&arena, arena_vprintf(&arena, format, args)));
    va_end(args);
    arena_free(&arena);
}

static void print_tally(Buffer *out, Arena *arena, const Tally *tally)
{
    size_t done = tally->taken + tally->already, all = done + tally->left.count;
    /* Work that came done is news only where the question is "how many layers". */
    if (tally->idle ||
        !(tally->taken || tally->left.count || (all && equals(tally->unit, "layers"))))
        return;
    const char *already =
        tally->already ? arena_printf(arena, " (%zu already)", tally->already) : "";
    if (tally->left.count || equals(tally->unit, "layers"))
        print_row(out, tally->pass, "%zu of %zu %s%s", done, all, tally->unit, already);
    else
        print_row(out, tally->pass, "%zu %.*s%s%s", done, (int)strlen(tally->unit) - 1, tally->unit,
                  plural(done), already);
}

void print_summary(Buffer *out, const Run *run)
{
    Arena arena = {0};
    const Ledger *ledger = run->ledger;
    print_row(out, "target", "%s (%s), ONNX Runtime %s or later", run->target.provider->name,
              run->target_reason, format_version(&arena, run->minimum_version));
    size_t left = 0;
    EACH (tally, ledger->tallies) {
        print_tally(out, &arena, *tally);
        left += (*tally)->left.count;
    }
    if (left)
        print_row(out, "left", "%zu candidate%s; --explain says why", left, plural(left));
    print_row(out, "nodes", "%zu -> %zu", run->nodes_before, run->nodes_after);
    print_row(out, "size", "%s -> %s", format_size(&arena, run->bytes_before),
              format_size(&arena, run->bytes_after));
    EACH (file, run->outputs)
        print_row(out,
                  file != run->outputs.at ? ""
                  : run->is_dry           ? "would write"
                                          : "wrote",
                  "%s", file->path);
    EACH (path, run->linked)
        print_row(out, path == run->linked.at ? "depends on" : "", "%s", *path);

    if (ledger->assumptions.count)
        buffer_printf(out, "\nThe fused attention accepts less than the export did (--skip gqa "
                           "keeps everything):\n");
    EACH (assumption, ledger->assumptions)
        buffer_printf(out, "  - %s\n", assumption->text);
    arena_free(&arena);
}

const char *format_layers(Arena *arena, const int *layers, size_t count)
{
    Buffer out = {0};
    buffer_printf(&out, "layer%s ", plural(count));
    int step = count > 4 ? layers[1] - layers[0] : 1;
    for (size_t i = 2; i < count; i++)
        step = layers[i] - layers[i - 1] == step ? step : 1;
    if (step > 1)
        buffer_printf(&out, "%d, %d, ..., %d", layers[0], layers[1], layers[count - 1]);
    for (size_t first = 0, last; step <= 1 && first < count; first = last + 1) {
        for (last = first; last + 1 < count && layers[last + 1] == layers[last] + 1;)
            last++;
        buffer_printf(&out, "%s%d", first ? ", " : "", layers[first]);
        if (last > first)
            buffer_printf(&out, "-%d", layers[last]);
    }
    return buffer_finish(&out, arena);
}

typedef struct Group {
    const Refusal *first;
    size_t count;
    VEC(int) layers;
} Group;

/* A name is quoted after a space, which tells it from an apostrophe. */
static const char *without_names(Arena *arena, const char *reason)
{
    Buffer out = {0};
    for (const char *c = reason; *c; c++) {
        const char *close =
            *c == '\'' && (c == reason || c[-1] == ' ') ? strchr(c + 1, '\'') : NULL;
        buffer_append(&out, c, 1);
        c = close ? close : c;
    }
    return buffer_finish(&out, arena);
}

static void print_groups(Buffer *out, Arena *arena, const char *pass, const char *verb,
                         Refusals refusals)
{
    Map by_reason = {arena};
    VEC(Group *) groups = {0};
    EACH (refusal, refusals) {
        void **slot = map_name_slot(&by_reason, without_names(arena, refusal->reason));
        if (!*slot)
            PUSH(arena, &groups, *slot = arena_copy(arena, &(Group){refusal}, 1, sizeof(Group)));
        Group *group = *slot;
        group->count++;
        if (refusal->layer != NO_LAYER)
            PUSH(arena, &group->layers, refusal->layer);
    }
    EACH (each, groups) {
        const Group *group = *each;
        buffer_printf(out, "%s %s ", pass, verb);
        if (group->layers.count)
            buffer_printf(out, "%s, at ",
                          format_layers(arena, group->layers.at, group->layers.count));
        buffer_printf(out, "'%s'", printable(arena, group->first->node));
        if (group->count > 1)
            buffer_printf(out, " and %zu more", group->count - 1);
        buffer_printf(out, ":\n    %s\n", printable(arena, group->first->reason));
        if (group->first->help)
            buffer_printf(out, "    try %s\n", printable(arena, group->first->help));
    }
}

void print_explanation(Buffer *out, const Tally *tally)
{
    Arena arena = {0};
    print_groups(out, &arena, tally->pass, "left", tally->left);
    print_groups(out, &arena, tally->pass, "left part of", tally->remarks);
    arena_free(&arena);
}
