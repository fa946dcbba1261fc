#include "target/kernels.h"

#include "base/text.h"
#include "schema/search.h"

enum { MOST_CONSTRAINTS = 6 };

typedef struct Constraint {
    char name[24]; /* of a type variable or a parameter */
    Dtypes tensors;
} Constraint;

typedef struct Kernel {
    char domain[20], name[48];
    Version first_release, last_release;
    int first_opset, last_opset; /* of the schemas that it serves */
    Registry registry;
    Constraint constraints[MOST_CONSTRAINTS];
} Kernel;
typedef VEC(const Kernel) Kernels;

/* The registry may be followed by CONSTRAINTS(). */
/* clang-format off */
#define KERNEL(op_domain, op_name, from_release, to_release, from_opset, to_opset, ...)            \
    {.domain = op_domain, .name = op_name,                                                         \
     .first_release = (from_release), .last_release = (to_release),                                \
     .first_opset = (from_opset), .last_opset = (to_opset),                                        \
     .registry = __VA_ARGS__},
#define CONSTRAINTS(...) .constraints = {__VA_ARGS__}
/* clang-format on */

/* Sorted by domain and name. */
static const Kernel kernels[] = {
#include "target/kernels.inc"
};

static int compare_to(const void *kernel, const void *schema)
{
    const Kernel *left = kernel;
    const Schema *right = schema;
    int order = strcmp(left->domain, right->domain);
    return order ? order : strcmp(left->name, right->name);
}

static Kernels kernels_of(const Schema *schema)
{
    Range range = equal_range(kernels, COUNT(kernels), sizeof *kernels, schema, compare_to);
    return (Kernels){.at = kernels + range.first, .count = range.count};
}

/* The index of the type variable of that name, or of the input of that name; else -1. */
static int variable_named(const Schema *schema, const char *name)
{
    EACH (variable, schema->variables)
        if (equals(variable->name, name))
            return (int)(variable - schema->variables.at);
    EACH (parameter, schema->inputs)
        if (equals(parameter->name, name))
            return parameter->variable;
    return -1;
}

static bool accepts_types(const Kernel *kernel, const Schema *schema, const Binding *binding)
{
    for (int i = 0; i < MOST_CONSTRAINTS && *kernel->constraints[i].name; i++) {
        int variable = variable_named(schema, kernel->constraints[i].name);
        Dtype dtype = variable < 0 ? NO_DTYPE : binding->types[variable];
        if (dtype && !has_dtype(kernel->constraints[i].tensors, dtype))
            return false;
    }
    return true;
}

/* The CPU provider runs an f16 node in f32 where it must, but only if an input is f16. */
static bool reads_f16(const Schema *schema, const Binding *binding)
{
    EACH (parameter, schema->inputs)
        if (binding->types[parameter->variable] == F16)
            return true;
    return false;
}

bool has_kernel(Registry registry, const Schema *schema, const Binding *binding, Version release)
{
    Binding widened = *binding;
    if (registry == CPU_KERNELS && reads_f16(schema, binding))
        for (int i = 0; i < MOST_TYPE_VARIABLES; i++)
            if (widened.types[i] == F16)
                widened.types[i] = F32;
    Kernels candidates = kernels_of(schema);
    EACH (kernel, candidates)
        if (kernel->registry == registry && kernel->first_release <= release &&
            release <= kernel->last_release && kernel->first_opset <= schema->opset &&
            schema->opset <= kernel->last_opset &&
            (accepts_types(kernel, schema, binding) || accepts_types(kernel, schema, &widened)))
            return true;
    return false;
}

static bool has_any_kernel(Registry registry, Schemas history, int64_t opset, const char *variable,
                           Dtype dtype, Version release)
{
    EACH (schema, history) {
        Binding binding = {0};
        int index = variable_named(schema, variable);
        if (index < 0 || schema->opset < opset ||
            schema_in_force(history, schema->opset, release) != schema)
            continue;
        binding.types[index] = dtype;
        if (has_dtype(schema->variables.at[index].tensors, dtype) &&
            has_kernel(registry, schema, &binding, release))
            return true;
    }
    return false;
}

Version kernel_since(Registry registry, Schemas history, int64_t opset, const char *variable,
                     Dtype dtype)
{
    Releases releases = known_releases();
    Version since = NEVER;
    for (size_t i = releases.count; i--;) {
        if (!has_any_kernel(registry, history, opset, variable, dtype, releases.at[i].version))
            break;
        since = releases.at[i].version;
    }
    return since;
}
