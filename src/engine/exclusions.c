#include "engine/exclusions.h"

Exclusions no_exclusions(Arena *arena)
{
    return (Exclusions){.nodes = {.arena = arena}, .weights = {.arena = arena}};
}

void exclude_from_conversion(Exclusions *exclusions, const Node *node)
{
    *map_slot(&exclusions->nodes, &node->id, sizeof node->id) = exclusions;
}

bool keeps_dtype(const Exclusions *exclusions, const Node *node)
{
    for (; node; node = node->inlined_from)
        if (map_get(&exclusions->nodes, &node->id, sizeof node->id))
            return true;
    return false;
}

void copy_assignment(Exclusions *exclusions, const Value *weight, const Assignment *assignment)
{
    *map_slot(&exclusions->weights, &weight->id, sizeof weight->id) = (void *)assignment;
}

void assign_encoding(Exclusions *exclusions, const Value *weight, Encoding encoding,
                     const char *option)
{
    Assignment *assignment = NEW(exclusions->weights.arena, Assignment, 1);
    *assignment =
        (Assignment){.encoding = encoding, .option = option, .serial = ++exclusions->assignments};
    copy_assignment(exclusions, weight, assignment);
}

const Assignment *assignment_of(const Exclusions *exclusions, const Value *weight)
{
    for (; weight; weight = weight->derived_from) {
        const Assignment *found = map_get(&exclusions->weights, &weight->id, sizeof weight->id);
        if (found)
            return found;
    }
    return NULL;
}
