#include "ir/op.h"

#include "base/text.h"

typedef struct OpInfo {
    const char *name, *domain;
    int inputs;
    unsigned traits;
} OpInfo;

#define ONNX(name, inputs, traits) {#name, "", inputs, traits},
#define MS(enumerator, name, inputs, traits) {#name, MS_DOMAIN, inputs, traits},
#define OWN(name, inputs, traits) {#name, OWN_DOMAIN, inputs, traits},
static const OpInfo ops[OP_COUNT] = {{"an unknown operator", "", 0, PLAIN},
                                     OPERATORS(ONNX, MS, OWN)};

bool is_onnx_domain(const char *domain)
{
    return !*domain || equals(domain, "ai.onnx");
}

Op op_named(const char *domain, const char *name)
{
    if (is_onnx_domain(domain))
        domain = "";
    for (Op op = OP_UNKNOWN + 1; op < OP_COUNT; op++)
        if (*ops[op].name == *name && equals(ops[op].name, name) && equals(ops[op].domain, domain))
            return op;
    return OP_UNKNOWN;
}

const char *op_name(Op op)
{
    return ops[op].name;
}

const char *op_domain(Op op)
{
    return ops[op].domain;
}

int op_inputs(Op op)
{
    return ops[op].inputs;
}

bool op_is(Op op, unsigned traits)
{
    return ops[op].traits & traits;
}
