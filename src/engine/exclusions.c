#include "engine/exclusions.h"

static void add(Map *set, uint32_t id)
{
    *map_slot(set, &id, sizeof id) = set;
}

static bool contains(const Map *set, uint32_t id)
{
    return map_get(set, &id, sizeof id) != NULL;
}

Exclusions no_exclusions(Arena *arena)
{
    return (Exclusions){.nodes = {.arena = arena}, .weights = {.arena = arena}};
}

void exclude_from_conversion(Exclusions *exclusions, const Node *node)
{
    add(&exclusions->nodes, node->id);
}

bool keeps_dtype(const Exclusions *exclusions, const Node *node)
{
    for (; node; node = node->inlined_from)
        if (contains(&exclusions->nodes, node->id))
            return true;
    return false;
}

void exclude_from_quantization(Exclusions *exclusions, const Value *weight)
{
    add(&exclusions->weights, weight->id);
}

bool stays_float(const Exclusions *exclusions, const Value *weight)
{
    for (; weight; weight = weight->derived_from)
        if (contains(&exclusions->weights, weight->id))
            return true;
    return false;
}
