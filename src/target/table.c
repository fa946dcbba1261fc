#include "target/table.h"

#include "base/text.h"

#define DESCRIPTION(enumerator, name, meaning) [CAN_##enumerator] = {name, meaning},
static const struct {
    const char *name, *meaning;
} capabilities[] = {CAPABILITIES(DESCRIPTION) USUAL_CAPABILITIES(DESCRIPTION)};

const char *capability_name(Capability capability)
{
    return capabilities[capability].name;
}

const char *capability_meaning(Capability capability)
{
    return capabilities[capability].meaning;
}

Provider *find_provider(const Table *table, const char *name)
{
    EACH (provider, table->providers)
        if (equals((*provider)->name, name))
            return *provider;
    return NULL;
}

Provider *add_provider(Table *table, const char *name)
{
    Provider *provider = NEW(table->arena, Provider, 1);
    provider->name = arena_printf(table->arena, "%s", name);
    for (Capability capability = 0; capability < CAPABILITY_COUNT; capability++) {
        for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
            bool is_usual = capability >= FIRST_USUAL_CAPABILITY && dtype_is_float(dtype);
            provider->since[capability][dtype] = is_usual ? OLDEST_RUNTIME : NEVER;
            provider->slow_from[capability][dtype] = NEVER;
        }
    }
    PUSH(table->arena, &table->providers, provider);
    return provider;
}

Provider *find_or_add_provider(Table *table, const char *name)
{
    Provider *provider = find_provider(table, name);
    return provider ? provider : add_provider(table, name);
}

Version provider_since(const Provider *provider, Capability capability, Dtype dtype)
{
    Version first = NEVER;
    for (Dtype each = 0; each < DTYPE_COUNT; each++)
        if (each == dtype || dtype == NO_DTYPE)
            first = MIN(first, provider->since[capability][each]);
    return first;
}

const char *provider_types(Arena *arena, const Provider *provider, Capability capability,
                           Version version)
{
    Strings names = {0};
    for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (provider->since[capability][dtype] <= version)
            PUSH(arena, &names, dtype_name(dtype));
    return join(arena, names, ", ");
}
