/* What each operator takes and gives, by opset and by release of ONNX Runtime. The table is
 * generated from ONNX's and the runtime's own schemas, by tools/generate_operators.py. Its names
 * are arrays, since pointers would have to be relocated at every start. */
#pragma once

#include "abi/domain.h"
#include "abi/dtype.h"
#include "schema/release.h"

#define MS_DOMAIN "com.microsoft"

bool is_onnx_domain(const char *domain);

typedef enum AttrKind {
    ATTR_OTHER,
    ATTR_INT,
    ATTR_FLOAT,
    ATTR_STRING,
    ATTR_INTS,
    ATTR_FLOATS,
    ATTR_TENSOR,
    ATTR_GRAPH,
    ATTR_GRAPHS,
} AttrKind;

/* A set of element types. */
typedef uint32_t Dtypes;
#define DTYPE_BIT(dtype) ((Dtypes)1 << (dtype))

static inline bool has_dtype(Dtypes set, Dtype dtype)
{
    return (unsigned)dtype < DTYPE_COUNT && (set & DTYPE_BIT(dtype));
}

/* The "T" of ONNX's documentation. All operands that share a variable have one type. */
typedef struct TypeVariable {
    char name[24]; /* empty if the type is spelt in place */
    Dtypes tensors;
    bool has_containers; /* sequences, optionals or maps are allowed too */
} TypeVariable;

typedef enum Arity {
    SINGLE,
    OPTIONAL,
    VARIADIC, /* stands for all further operands too */
    MIXED,    /* the same, but their types may differ */
} Arity;

typedef struct Parameter {
    char name[40];
    int variable; /* an index into its schema's `variables` */
    Arity arity;
} Parameter;
typedef VEC(const Parameter) Parameters;

typedef struct AttrSchema {
    char name[48];
    AttrKind kind;
    bool is_required, has_default;
    double default_number;
    char default_text[24];
} AttrSchema;

enum { MOST_TYPE_VARIABLES = 8 };

typedef struct Schema {
    const char *domain, *name;
    Version first_release, last_release; /* those that define it so */
    int64_t opset;                       /* the first that it applies to */
    Parameters inputs, outputs;
    VEC(const AttrSchema) attrs;
    VEC(const TypeVariable) variables;
    bool has_body;   /* ONNX gives it a function body, which a runtime can fall back on */
    bool is_removed; /* the operator is no longer allowed, from this opset on */
} Schema;
typedef VEC(const Schema) Schemas;

/* All versions of an operator, oldest first. Empty if it is not known. */
Schemas schemas_of(const char *domain, const char *name);
/* The one of those that a release applies at an opset, or NULL. */
const Schema *schema_in_force(Schemas history, int64_t opset, Version release);

/* The parameter that takes operand `index`, or NULL if there are not that many. */
const Parameter *parameter_at(Parameters parameters, int index);
const AttrSchema *attr_schema(const Schema *schema, const char *name);
