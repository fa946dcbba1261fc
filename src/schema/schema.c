#include "schema/schema.h"

#include "base/text.h"
#include "schema/search.h"

/* The macros of schemas.inc. */
/* clang-format off */
#define SCHEMA(op_domain, op_name, from_release, to_release, since_opset, ...)                     \
    {.domain = (op_domain), .name = (op_name), .first_release = (from_release),                    \
     .last_release = (to_release), .opset = (since_opset), __VA_ARGS__},
#define ITEMS(Type, ...)                                                                           \
    {.at = (const Type[]){__VA_ARGS__}, .count = sizeof((const Type[]){__VA_ARGS__}) / sizeof(Type)}
#define INPUTS(...) .inputs = ITEMS(Parameter, __VA_ARGS__)
#define OUTPUTS(...) .outputs = ITEMS(Parameter, __VA_ARGS__)
#define ATTRIBUTES(...) .attrs = ITEMS(AttrSchema, __VA_ARGS__)
#define VARIABLES(...) .variables = ITEMS(TypeVariable, __VA_ARGS__)
#define REQUIRED .is_required = true
#define NUMBER(number) .has_default = true, .default_number = (number)
#define TEXT(text) .has_default = true, .default_text = text

/* For the rows by hand. */
#define ATTRIBUTE(key, attr_kind) {.name = #key, .kind = (attr_kind)}
#define PANEL_ATTRIBUTES                                                                           \
    ATTRIBUTE(K, ATTR_INT), ATTRIBUTE(N, ATTR_INT), ATTRIBUTE(block_size, ATTR_INT),               \
    ATTRIBUTE(factor, ATTR_FLOAT), ATTRIBUTE(format, ATTR_STRING), ATTRIBUTE(layout, ATTR_INT),    \
    ATTRIBUTE(scale_type, ATTR_INT)
#define HALVES (DTYPE_BIT(F16) | DTYPE_BIT(BF16))

/* Sorted by domain, name and opset. An input or output is {name, index of its variable, arity}. A
 * generated attribute is {name, kind} and a variable {name, types}, with more only where needed. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
static const Schema schemas[] = {
#include "schema/schemas.inc"

    /* Our own operators, which docs/kernels.md describes. */
    SCHEMA(OWN_DOMAIN, "DecodeAttention", OLDEST_RUNTIME, UNRELEASED, 1,
           INPUTS({"query", 0, SINGLE}, {"key", 0, OPTIONAL}, {"value", 0, OPTIONAL},
                  {"past_key", 0, SINGLE}, {"past_value", 0, SINGLE}, {"seqlens_k", 1, SINGLE},
                  {"total_sequence_length", 1, SINGLE}, {"cos_cache", 0, OPTIONAL},
                  {"sin_cache", 0, OPTIONAL}),
           OUTPUTS({"y", 0, SINGLE}, {"present_key", 0, SINGLE}, {"present_value", 0, SINGLE}),
           ATTRIBUTES(ATTRIBUTE(do_rotary, ATTR_INT), ATTRIBUTE(kv_num_heads, ATTR_INT),
                      ATTRIBUTE(local_window_size, ATTR_INT), ATTRIBUTE(num_heads, ATTR_INT),
                      ATTRIBUTE(rotary_interleaved, ATTR_INT), ATTRIBUTE(scale, ATTR_FLOAT),
                      ATTRIBUTE(softcap, ATTR_FLOAT)),
           VARIABLES({.name = "T", .tensors = HALVES}, {.tensors = DTYPE_BIT(I32)}))
    SCHEMA(OWN_DOMAIN, "FusedQuantizedMatMul", OLDEST_RUNTIME, UNRELEASED, 1,
           INPUTS({"x", 0, SINGLE}, {"weight", 1, SINGLE}, {"bias", 0, OPTIONAL},
                  {"gain", 0, OPTIONAL}, {"gate_weight", 1, OPTIONAL}, {"residual", 0, OPTIONAL}),
           OUTPUTS({"y", 0, SINGLE}),
           ATTRIBUTES(PANEL_ATTRIBUTES, ATTRIBUTE(accuracy_level, ATTR_INT),
                      ATTRIBUTE(epsilon, ATTR_FLOAT), ATTRIBUTE(gate_factor, ATTR_FLOAT)),
           VARIABLES({.name = "T", .tensors = HALVES | DTYPE_BIT(F32)}, {.tensors = DTYPE_BIT(U8)}))
    SCHEMA(OWN_DOMAIN, "QuantizedGather", OLDEST_RUNTIME, UNRELEASED, 1,
           INPUTS({"weight", 0, SINGLE}, {"indices", 1, SINGLE}), OUTPUTS({"y", 2, SINGLE}),
           ATTRIBUTES(PANEL_ATTRIBUTES),
           VARIABLES({.tensors = DTYPE_BIT(U8)}, {.tensors = DTYPE_BIT(I64)}, {.tensors = DTYPE_BIT(F32)}))
    SCHEMA(OWN_DOMAIN, "QuantizedMatMul", OLDEST_RUNTIME, UNRELEASED, 1,
           INPUTS({"x", 0, SINGLE}, {"weight", 1, SINGLE}, {"bias", 0, OPTIONAL}),
           OUTPUTS({"y", 0, SINGLE}),
           ATTRIBUTES(PANEL_ATTRIBUTES, ATTRIBUTE(accuracy_level, ATTR_INT)),
           VARIABLES({.name = "T", .tensors = HALVES | DTYPE_BIT(F32)}, {.tensors = DTYPE_BIT(U8)}))
    SCHEMA(OWN_DOMAIN, "RouterMatMul", OLDEST_RUNTIME, UNRELEASED, 1,
           INPUTS({"x", 0, SINGLE}, {"weight", 1, SINGLE}, {"bias", 2, OPTIONAL}),
           OUTPUTS({"y", 2, SINGLE}),
           ATTRIBUTES(ATTRIBUTE(K, ATTR_INT), ATTRIBUTE(N, ATTR_INT), ATTRIBUTE(layout, ATTR_INT)),
           VARIABLES({.name = "T", .tensors = HALVES}, {.tensors = DTYPE_BIT(BF16)},
                     {.tensors = DTYPE_BIT(F32)}))
};
#pragma GCC diagnostic pop
/* clang-format on */

bool is_onnx_domain(const char *domain)
{
    return !*domain || equals(domain, "ai.onnx");
}

static int compare_names(const void *row, const void *key)
{
    const Schema *left = row, *right = key;
    int order = strcmp(left->domain, right->domain);
    return order ? order : strcmp(left->name, right->name);
}

Schemas schemas_of(const char *domain, const char *name)
{
    Schema key = {.domain = is_onnx_domain(domain) ? "" : domain, .name = name};
    Range range = equal_range(schemas, COUNT(schemas), sizeof *schemas, &key, compare_names);
    return (Schemas){.at = schemas + range.first, .count = range.count};
}

const Schema *schema_in_force(Schemas history, int64_t opset, Version release)
{
    const Schema *found = NULL;
    EACH (schema, history)
        if (schema->opset <= opset && schema->first_release <= release &&
            release <= schema->last_release)
            found = schema;
    return found;
}

const Parameter *parameter_at(Parameters parameters, int index)
{
    if ((size_t)index < parameters.count)
        return &parameters.at[index];
    const Parameter *last = parameters.count ? &parameters.at[parameters.count - 1] : NULL;
    return last && (last->arity == VARIADIC || last->arity == MIXED) ? last : NULL;
}

const AttrSchema *attr_schema(const Schema *schema, const char *name)
{
    EACH (attr, schema->attrs)
        if (equals(attr->name, name))
            return attr;
    return NULL;
}
