#include "ir/op.h"

#include "base/text.h"

typedef struct OpInfo {
    const char *name, *domain;
    int fewest_inputs, most_inputs;
    unsigned traits;
    const char *attrs; /* separated by spaces */
} OpInfo;

#define ONNX(name, ...) {#name, "", __VA_ARGS__},
#define MS(enumerator, name, ...) {#name, MS_DOMAIN, __VA_ARGS__},
#define OWN(name, ...) {#name, OWN_DOMAIN, __VA_ARGS__},
static const OpInfo ops[OP_COUNT] = {{"an unknown operator", "", 0, 0, PLAIN, ""},
                                     OPERATORS(ONNX, MS, OWN)};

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
    return ops[op].fewest_inputs;
}

bool op_knows_input(Op op, int index)
{
    return index < ops[op].most_inputs;
}

bool op_knows_attr(Op op, const char *name)
{
    for (const char *word = ops[op].attrs; *word; word += strspn(word, " ")) {
        size_t length = strcspn(word, " ");
        if (length == strlen(name) && strncmp(word, name, length) == 0)
            return true;
        word += length;
    }
    return false;
}

bool op_is(Op op, unsigned traits)
{
    return ops[op].traits & traits;
}
