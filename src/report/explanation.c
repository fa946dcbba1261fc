#include "report/explanation.h"

#include "base/map.h"
#include "base/text.h"
#include "report/phrases.h"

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

RefusalGroups group_refusals(Arena *arena, Refusals refusals)
{
    Map by_reason = {.arena = arena};
    RefusalGroups groups = {0};
    EACH (refusal, refusals) {
        /* Each notice names something of its own. */
        const char *key =
            refusal->is_notice ? refusal->reason : without_names(arena, refusal->reason);
        void **slot = map_name_slot(&by_reason, key);
        if (!*slot) {
            *slot = arena_copy(arena, &(RefusalGroup){.first = refusal}, 1, sizeof(RefusalGroup));
            PUSH(arena, &groups, *slot);
        }
        RefusalGroup *group = *slot;
        group->count++;
        if (!equals(refusal->reason, group->first->reason))
            group->names_differ = true;
        if (refusal->layer != NO_LAYER)
            PUSH(arena, &group->layers, refusal->layer);
    }
    return groups;
}

static void print_groups(Buffer *out, const char *subject, const char *verb, Refusals refusals)
{
    Arena arena = {0};
    RefusalGroups groups = group_refusals(&arena, refusals);
    EACH (each, groups) {
        const RefusalGroup *group = *each;
        buffer_printf(out, "%s %s ", subject, verb);
        if (group->layers.count)
            buffer_printf(out, "%s, at ",
                          format_layers(&arena, group->layers.at, group->layers.count));
        buffer_printf(out, "'%s'", printable(&arena, group->first->node));
        if (group->count > 1)
            buffer_printf(out, " and %zu more", group->count - 1);
        buffer_printf(out, ":\n    %s\n", printable(&arena, group->first->reason));
        if (group->first->help)
            buffer_printf(out, "    try %s\n", printable(&arena, group->first->help));
    }
    arena_free(&arena);
}

void print_explanation(Buffer *out, const Tally *tally)
{
    print_groups(out, tally->pass, "did not rewrite", tally->left);
    print_groups(out, tally->pass, "has a note on", tally->remarks);
}

void print_opaque_nodes(Buffer *out, const Ledger *ledger)
{
    print_groups(out, "the passes", "did not rewrite", ledger->opaque);
}
