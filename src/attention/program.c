/* Compiles a Program by a depth-first walk from the value back to its leaves, which emits each
 * instruction after its operands, and runs it with the evaluator. See program.h. */
#include "attention/program.h"

#include "eval/evaluate.h"
#include "ir/key.h"
#include "shapes/infer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* Compilation recurses along a chain of nodes. No mask or RoPE has one this long. */
    DEEPEST_CHAIN = 512,
    /* Every probe is beyond 0 and 1 already. */
    SMALLEST_THRESHOLD = 2,
    /* A larger float is what a mask is filled with, not a length. */
    LARGEST_FLOAT_THRESHOLD = 1 << 20,
    /* A constant of this many bytes is taken for a table that is indexed by slot or position, such
     * as a stored causal triangle or a cos cache. */
    SMALLEST_TABLE_BYTES = 1024,
};

typedef enum Opcode {
    RUN_NODE,
    LOAD_TENSOR,    /* a constant */
    LOAD_SIZES,     /* a short integer vector whose elements follow from the probe's sizes */
    LOAD_MASK,      /* the probe's attention_mask */
    LOAD_POSITIONS, /* the probe's position_ids */
} Opcode;

enum { OMITTED = -1 };

typedef struct Instruction {
    Opcode opcode;
    Type type;            /* of the sizes or the input that it loads */
    const Tensor *tensor; /* for LOAD_TENSOR */

    /* For RUN_NODE. */
    const Node *node; /* see detached_copy() */
    int result;       /* which of the node's outputs */
    int *operands;    /* indices of instructions, or OMITTED */

    unsigned roles;    /* role_bit() of each size that its elements depend on */
    int64_t threshold; /* the largest that its elements depend on */
    size_t last_use;   /* the instruction after which its array is freed */
} Instruction;

static unsigned role_bit(SizeRole role)
{
    return 1U << role;
}

typedef struct Compiler {
    const Decoder *decoder;
    Arena *arena;
    Program *program;
    Map compiled; /* from a value's id to its instruction's index */
    Error *why;
} Compiler;

/* The node's operator and attributes as they are now. The copy has no operands, results or graph,
 * so code that would follow it into the model fails on the first probe. */
static const Node *detached_copy(Arena *arena, const Node *node)
{
    Node *copy = arena_copy(arena, node, 1, sizeof *node);
    copy->inputs = NULL;
    copy->outputs = NULL;
    copy->graph = NULL;
    copy->previous = copy->next = NULL;
    copy->attrs = (Attrs){0};
    EACH (attr, node->attrs)
        PUSH(arena, &copy->attrs, *attr);
    return copy;
}

static Type copy_of_type(Arena *arena, Type type)
{
    if (type.elements)
        type.elements = arena_copy(arena, type.elements, (size_t)tracked_count(&type), sizeof(Dim));
    if (type.rank > 0)
        type.dims = arena_copy(arena, type.dims, (size_t)type.rank, sizeof(Dim));
    return type;
}

bool has_threshold(Thresholds thresholds, int64_t threshold)
{
    EACH (known, thresholds)
        if (*known == threshold)
            return true;
    return false;
}

static void add_once(Arena *arena, Thresholds *thresholds, int64_t threshold)
{
    if (!has_threshold(*thresholds, threshold))
        PUSH(arena, thresholds, threshold);
}

int64_t program_reach(const Program *program)
{
    int64_t reach = 2;
    EACH (threshold, program->acting_thresholds)
        reach = MIN(reach * *threshold, INT32_MAX);
    return program->acting_thresholds.count ? reach : 0;
}

/* INT32_MAX and beyond is how exporters write "to the end". */
static void add_threshold(Compiler *compiler, Instruction *instruction, double number)
{
    double magnitude = floor(fabs(number));
    if (magnitude < SMALLEST_THRESHOLD || magnitude >= INT32_MAX)
        return;
    int64_t threshold = (int64_t)magnitude;
    instruction->threshold = MAX(instruction->threshold, threshold);
    add_once(compiler->arena, &compiler->program->thresholds, threshold);
}

/* Returns the instruction's index. */
static int append_instruction(Compiler *compiler, Instruction instruction)
{
    PUSH(compiler->arena, &compiler->program->instructions, instruction);
    return (int)compiler->program->instructions.count - 1;
}

static void compile_sizes(Compiler *compiler, Instruction *instruction)
{
    instruction->opcode = LOAD_SIZES;
    for (int i = 0; i < tracked_count(&instruction->type); i++) {
        Dim dim = instruction->type.elements[i];
        add_threshold(compiler, instruction, (double)dim.constant);
        for (int term = 0; dim.terms && term < dim.terms->count; term++)
            for (int j = 0; j < MAX_FACTORS && dim.terms->at[term].factors[j]; j++)
                instruction->roles |= role_bit(dim.terms->at[term].factors[j]->role);
    }
}

/* Whether the operator can behave in one way below a constant, and in another beyond it. */
static bool acts_on_threshold(Op op)
{
    return op_is(op, TESTS) || op == OP_Min || op == OP_Max || op == OP_Clip || op == OP_Mod ||
           op == OP_Div || op == OP_Trilu || op == OP_Slice;
}

/* Call it just before the instruction is appended. */
static void inherit_from_operands(Compiler *compiler, Instruction *instruction)
{
    Program *program = compiler->program;
    for (int i = 0; i < instruction->node->input_count; i++) {
        if (instruction->operands[i] == OMITTED)
            continue;
        Instruction *operand = &program->instructions.at[instruction->operands[i]];
        operand->last_use = program->instructions.count;
        instruction->roles |= operand->roles;
        instruction->threshold = MAX(instruction->threshold, operand->threshold);
        if (acts_on_threshold(instruction->node->op) && operand->threshold)
            add_once(compiler->arena, &program->acting_thresholds, operand->threshold);
    }
    bool ignores_past = instruction->roles != 0 && !(instruction->roles & role_bit(ROLE_PAST));
    if (acts_on_threshold(instruction->node->op) && ignores_past)
        program->prompt_threshold = MAX(program->prompt_threshold, instruction->threshold);
}

/* Whether shape inference knows every element in terms of the batch size, the new tokens and the
 * past. */
static bool follows_from_sizes(const Type *type)
{
    static const int64_t any_sizes[ROLE_COUNT] = {0};
    int64_t ignored;
    for (int i = 0; i < tracked_count(type); i++)
        if (!dim_evaluate(type->elements[i], any_sizes, &ignored))
            return false;
    return type->elements != NULL;
}

static bool compile_tensor(Compiler *compiler, const Value *value, Instruction *instruction)
{
    const Tensor *tensor = value->tensor;
    if (!dtype_is_number(tensor->dtype) || tensor->rank > MAX_RANK ||
        tensor_count(tensor) > MAX_ARRAY)
        return fail(compiler->why, "depends on '%s', which is too large to evaluate", value->name);
    double number;
    if (scalar_of(value, &number) &&
        (!dtype_is_float(tensor->dtype) || fabs(number) <= LARGEST_FLOAT_THRESHOLD))
        add_threshold(compiler, instruction, number);
    if (tensor->size < SMALLEST_TABLE_BYTES)
        return true;
    for (int i = 0; i < tensor->rank; i++) {
        compiler->program->longest_table = MAX(compiler->program->longest_table, tensor->dims[i]);
        add_threshold(compiler, instruction, (double)tensor->dims[i]);
    }
    return true;
}

/* Stands in for an operand of which only the element type matters, and which may be an activation.
 * Returns the instruction's index. */
static int compile_empty_tensor(Compiler *compiler, Dtype dtype)
{
    const Tensor *empty = tensor_in_memory(compiler->arena, dtype, 1, (int64_t[]){0}, "");
    return append_instruction(compiler, (Instruction){.opcode = LOAD_TENSOR, .tensor = empty});
}

static bool compile_value(Compiler *compiler, Value *value, int depth, int *index);

static bool compile_node(Compiler *compiler, const Value *value, int depth,
                         Instruction *instruction)
{
    const Node *node = value->producer;
    if (!node)
        return fail(compiler->why, "depends on input '%s'", value->name);
    if (!can_evaluate(node->op) || depth > DEEPEST_CHAIN)
        return fail(compiler->why, "is computed with %s '%s', which cannot be evaluated",
                    node->type, node_label(node));
    instruction->node = detached_copy(compiler->arena, node);
    while (output(node, instruction->result) != value)
        instruction->result++;
    instruction->operands = NEW(compiler->arena, int, (size_t)node->input_count);
    for (int i = 0; i < node->input_count; i++) {
        Value *operand = input(node, i);
        int *index = &instruction->operands[i];
        if (node->op == OP_CastLike && i == 1)
            *index = compile_empty_tensor(compiler, operand->type.dtype);
        else if (!operand)
            *index = OMITTED;
        else if (!compile_value(compiler, operand, depth + 1, index))
            return false;
    }
    inherit_from_operands(compiler, instruction);
    return true;
}

/* Sets *index to the instruction that gives the value. */
static bool compile_value(Compiler *compiler, Value *value, int depth, int *index)
{
    Program *program = compiler->program;
    const int *known = map_get(&compiler->compiled, &value->id, sizeof value->id);
    if (known) {
        *index = *known;
        return true;
    }
    Instruction instruction = {.opcode = RUN_NODE,
                               .type = copy_of_type(compiler->arena, value->type)};
    if (follows_from_sizes(&value->type)) {
        compile_sizes(compiler, &instruction);
    } else if (constant_of(value)) {
        instruction = (Instruction){.opcode = LOAD_TENSOR, .tensor = value->tensor};
        if (!compile_tensor(compiler, value, &instruction))
            return false;
    } else if (value == compiler->decoder->interface->mask && dtype_is_number(value->type.dtype)) {
        instruction.opcode = LOAD_MASK;
        instruction.roles = role_bit(ROLE_PAST);
        program->reads_mask = true;
    } else if (value == compiler->decoder->interface->positions) {
        instruction.opcode = LOAD_POSITIONS;
        instruction.roles = role_bit(ROLE_PAST);
        program->reads_positions = true;
    } else if (!compile_node(compiler, value, depth, &instruction)) {
        return false;
    }
    *index = append_instruction(compiler, instruction);
    *map_slot(&compiler->compiled, &value->id, sizeof value->id) =
        arena_copy(compiler->compiled.arena, index, 1, sizeof *index);
    return true;
}

/* The first graph input that makes the value an activation, or NULL. */
static const Value *activation_input(const Decoder *decoder, Value *value)
{
    const Model *model = value->graph->model;
    Arena scratch = {0};
    const bool *upstream = find_upstream(model, (Values){.at = &value, .count = 1}, &scratch);
    const Value *found = NULL;
    EACH (other, model->graph->inputs)
        if (!found && upstream[(*other)->id] && is_activation(decoder, *other))
            found = *other;
    arena_free(&scratch);
    return found;
}

const Program *compile_program(const Decoder *decoder, Value *value, Arena *arena, Error *why)
{
    /* Name the input, rather than some operator on the way to it. */
    const Value *culprit = is_activation(decoder, value) ? activation_input(decoder, value) : NULL;
    if (culprit) {
        error_set(why, "depends on input '%s'", culprit->name);
        return NULL;
    }
    Arena scratch = {0};
    Compiler compiler = {.decoder = decoder,
                         .arena = arena,
                         .program = NEW(arena, Program, 1),
                         .compiled = {.arena = &scratch},
                         .why = why};
    int index;
    bool ok = compile_value(&compiler, value, 0, &index);
    arena_free(&scratch);
    return ok ? compiler.program : NULL;
}

void program_append_key(Buffer *key, const Program *program)
{
    APPEND(key, program->instructions.count);
    EACH (instruction, program->instructions) {
        APPEND(key, instruction->opcode);
        if (instruction->opcode == LOAD_TENSOR)
            append_tensor_key(key, instruction->tensor);
        if (instruction->opcode == LOAD_SIZES)
            append_elements_key(key, &instruction->type);
        if (instruction->opcode == RUN_NODE) {
            append_operator_key(key, instruction->node);
            APPEND(key, instruction->result);
            buffer_append(key, instruction->operands,
                          (size_t)instruction->node->input_count * sizeof(int));
        }
    }
}

PositionOrigin position_origin(const Program *program)
{
    if (program->reads_positions)
        return FROM_POSITIONS;
    return program->reads_mask ? FROM_MASK : FROM_SLOTS;
}

/* An element of attention_mask, [batch, total], or of position_ids, [batch, new]. */
static int64_t input_element(Opcode opcode, const Probe *probe, int64_t row, int64_t column)
{
    if (opcode == LOAD_MASK)
        return probe_pads(probe, row, column) ? 0 : 1;
    int64_t slot = probe->sizes[ROLE_PAST] + column;
    return probe->position ? probe->position(probe, row, slot) : slot;
}

static Outcome load_input(const Instruction *instruction, const Probe *probe, Array *out)
{
    if (!array_of_shape(out, &instruction->type, probe->sizes))
        return INVALID;
    if (array_allocate(out, MAX_ARRAY) != EVALUATED)
        return TOO_LARGE;
    for (int64_t i = 0; i < out->count; i++) {
        int64_t row = i / out->dims[1], column = i % out->dims[1];
        int64_t number = input_element(instruction->opcode, probe, row, column);
        out->at[i] =
            dtype_is_float(out->dtype) ? (Number){.f = (double)number} : (Number){.i = number};
    }
    return EVALUATED;
}

static Outcome run_node(const Program *program, size_t index, Array *arrays)
{
    const Instruction *instruction = &program->instructions.at[index];
    size_t count = (size_t)instruction->node->input_count;
    const Array **operands = reallocate(NULL, count, sizeof(const Array *));
    for (size_t i = 0; i < count; i++)
        operands[i] =
            instruction->operands[i] == OMITTED ? NULL : &arrays[instruction->operands[i]];
    Outcome outcome =
        evaluate(instruction->node, operands, instruction->result, MAX_ARRAY, &arrays[index]);
    for (size_t i = 0; i < count; i++)
        if (operands[i] && program->instructions.at[instruction->operands[i]].last_use == index)
            array_free(&arrays[instruction->operands[i]]);
    free(operands);
    return outcome;
}

static Outcome run_instruction(const Program *program, size_t index, const Probe *probe,
                               Array *arrays)
{
    const Instruction *instruction = &program->instructions.at[index];
    Array *out = &arrays[index];
    switch (instruction->opcode) {
    case RUN_NODE: return run_node(program, index, arrays);
    case LOAD_TENSOR:
        return array_load(out, instruction->tensor, &(Error){.message = ""}) ? EVALUATED : INVALID;
    case LOAD_SIZES:
        return array_of_elements(out, &instruction->type, probe->sizes) ? EVALUATED : INVALID;
    default: return load_input(instruction, probe, out);
    }
}

Outcome run_program(const Program *program, const Probe *probe, Array *result)
{
    size_t count = program->instructions.count;
    Array *arrays = reallocate(NULL, count, sizeof *arrays);
    memset(arrays, 0, count * sizeof *arrays);
    Outcome outcome = EVALUATED;
    for (size_t i = 0; i < count && outcome == EVALUATED; i++)
        outcome = run_instruction(program, i, probe, arrays);
    *result = arrays[count - 1];
    for (size_t i = 0; i + 1 < count; i++)
        array_free(&arrays[i]);
    free(arrays);
    return outcome;
}
