/* An export computes RoPE's cosines and sines on every call, as in cos(position_ids * inv_freq), or
 * gathers them from a stored table. Either way that part of the graph is compiled (rope_factor.h)
 * and checked (rope_check.h). A stored table that fits is used as it is. Any other becomes a
 * computed tensor, whose rows the writer gets by running the program for every position. */
#include "attention/rope.h"

#include "attention/rope_check.h"

#include <stdlib.h>

/* If the factor is Gather(table, rows) of a constant, names those two, so that the table need not
 * be loaded whole. */
static Factor look_through_gather(Factor factor)
{
    const Node *node = factor.value->producer;
    while (node && (op_is(node->op, RESHAPES) ||
                    (node->op == OP_Cast && dtype_is_float(output(node, 0)->type.dtype))))
        node = input(node, 0)->producer;
    if (!factor.rows && node && node->op == OP_Gather && attr_int(node, "axis", 0) == 0 &&
        constant_of(input(node, 0)) && input(node, 0)->type.rank == 2)
        return (Factor){.value = input(node, 0), .rows = input(node, 1)};
    return factor;
}

/* Completes a RopeFactor whose width, pairs, columns and sign are set. */
static bool compile_factor(const RopeTableMaker *maker, Factor source, RopeFactor *factor,
                           Error *why)
{
    const Tensor *table = source.rows ? constant_of(source.value) : NULL;
    if (source.rows && (!table || table->rank != 2 || !dtype_is_float(table->dtype) ||
                        table->dims[1] != factor->width))
        return fail(why, "the cos or sin table is not a constant");
    Error cause;
    Value *computed = source.rows ? source.rows : source.value;
    factor->program = compile_program(maker->decoder, computed, maker->arena, &cause);
    if (!factor->program)
        return fail(why, "the cos or sin %s", cause.message);
    factor->stored = table;
    factor->takes_padding = maker->decoder->interface->mask;
    factor->is_counted = maker->is_counted;
    factor->length = table ? table->dims[0] : maker->length;
    for (SizeRole role = ROLE_BATCH; role < ROLE_COUNT; role++) {
        Dim size = maker->decoder->sizes[role];
        factor->fixed_sizes[role] = dim_is_number(size) ? size.constant : NOT_FIXED;
    }
    return true;
}

/* A table inside the program may end before the wanted length, and the model's context with it. */
static int64_t computable_length(const RopeFactor *factor)
{
    int64_t longest_table = factor->program->longest_table;
    if (longest_table == 0 || longest_table >= factor->length)
        return factor->length;
    double *last_row = reallocate(NULL, (size_t)factor->pairs, sizeof *last_row);
    bool reaches_the_end = compute_rope_rows(factor, factor->length - 1, 1, last_row);
    free(last_row);
    return reaches_the_end ? factor->length : longest_table;
}

/* Whether position p reads row p of the stored table. The checks have shown that the encoding is
 * relative, so a short prompt is enough to catch an offset or a stride. */
static bool reads_rows_by_position(const RopeFactor *factor)
{
    Probe prompt = make_rope_probe(factor, (ProbeSizes){.batch = 1, .new_tokens = 3});
    Array rows;
    bool ok = run_program(factor->program, &prompt, &rows) == EVALUATED;
    for (int64_t i = 0; ok && i < rows.count; i++)
        ok = rows.at[i].i == i % prompt.sizes[ROLE_SEQUENCE];
    array_free(&rows);
    return ok;
}

/* Whether the stored table is, as it stands, the one that is wanted. */
static bool can_use_stored_table(const RopeFactor *factor, Dtype dtype)
{
    if (!factor->stored || factor->stored->dtype != dtype || factor->width != factor->pairs ||
        factor->sign != 1 || factor->length != factor->stored->dims[0])
        return false;
    for (int64_t pair = 0; pair < factor->pairs; pair++)
        if (factor->columns[2 * pair] != pair)
            return false;
    return reads_rows_by_position(factor);
}

/* How the writer reads a part of a computed table. */
static bool read_table(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    const RopeFactor *factor = tensor->context;
    double *rows = reallocate(NULL, (size_t)(ROWS_AT_A_TIME * factor->pairs), sizeof *rows);
    bool ok = true;
    for (int64_t first = 0; ok && first < box->extent[0]; first += ROWS_AT_A_TIME) {
        int64_t count = MIN(ROWS_AT_A_TIME, box->extent[0] - first);
        ok = compute_rope_rows(factor, box->start[0] + first, count, rows);
        for (int64_t row = 0; ok && row < count; row++) {
            const double *from = rows + row * factor->pairs + box->start[1];
            char *to = out + (size_t)(first + row) * box->stride[0];
            for (int64_t i = 0; i < box->extent[1]; i++)
                number_store(tensor->dtype, to, (size_t)i, (Number){.f = from[i]});
        }
    }
    free(rows);
    return ok || fail(err, "the cos and sin tables could not be computed");
}

static const Tensor *table_of(Arena *arena, const RopeFactor *factor, Dtype dtype)
{
    if (can_use_stored_table(factor, dtype))
        return factor->stored;
    /* The tensor is read long after the pass's own memory is gone. */
    RopeFactor *kept = arena_copy(arena, factor, 1, sizeof *factor);
    kept->columns =
        arena_copy(arena, factor->columns, 2 * (size_t)factor->pairs, sizeof *factor->columns);
    return tensor_computed(arena, dtype, 2, (int64_t[]){factor->length, factor->pairs}, read_table,
                           kept);
}

static RopeTables *check_and_make_tables(Arena *arena, RopeFactor cos, RopeFactor sin, Dtype dtype,
                                         Error *why)
{
    int64_t cos_length = computable_length(&cos), sin_length = computable_length(&sin);
    cos.length = sin.length = MIN(cos_length, sin_length);
    PositionOrigin origin = position_origin(cos.program);
    /* A single position would show no step. */
    if (cos.length < 2 || position_origin(sin.program) != origin ||
        !depends_on_position_only(&cos) || !depends_on_position_only(&sin)) {
        error_set(why, "the RoPE angles depend on more than the token's position");
        return NULL;
    }
    if (!is_relative_encoding(&cos, &sin, dtype_epsilon(dtype))) {
        error_set(why, "the RoPE angles do not grow linearly with the position");
        return NULL;
    }
    RopeTables *tables = NEW(arena, RopeTables, 1);
    tables->cos = table_of(arena, &cos, dtype);
    tables->sin = table_of(arena, &sin, dtype);
    tables->origin = origin;
    return tables;
}

static void append_factor_key(Buffer *key, const RopeFactor *factor)
{
    buffer_append(key, &factor->stored, sizeof(const Tensor *));
    APPEND(key, factor->width);
    APPEND(key, factor->pairs);
    APPEND(key, factor->sign);
    APPEND(key, factor->is_counted);
    buffer_append(key, factor->columns, 2 * (size_t)factor->pairs * sizeof *factor->columns);
    program_append_key(key, factor->program);
}

/* What the maker remembers of a RoPE: its tables, or why it has none. */
typedef struct Verdict {
    const RopeTables *tables;
    Error why;
} Verdict;

const RopeTables *make_rope_tables(RopeTableMaker *maker, const Rope *rope, Dtype dtype, Error *why)
{
    RopeFactor cos = {
        .width = rope->cos_width, .pairs = rope->pairs, .columns = rope->cos_columns, .sign = 1};
    RopeFactor sin = {.width = rope->sin_width,
                      .pairs = rope->pairs,
                      .columns = rope->sin_columns,
                      .sign = rope->sin_sign};
    Factor cos_source = look_through_gather(rope->cos);
    Factor sin_source = look_through_gather(rope->sin);
    if (!compile_factor(maker, cos_source, &cos, why) ||
        !compile_factor(maker, sin_source, &sin, why))
        return NULL;

    Buffer key = {0};
    APPEND(&key, dtype);
    append_factor_key(&key, &cos);
    append_factor_key(&key, &sin);
    void **known = map_slot(&maker->known, key.bytes, key.size);
    buffer_free(&key);
    Verdict *verdict = *known;
    if (!verdict) {
        verdict = NEW(maker->known.arena, Verdict, 1);
        *known = verdict;
        RopeTables *tables = check_and_make_tables(maker->arena, cos, sin, dtype, &verdict->why);
        if (tables) {
            tables->stored_cos = tables->cos == cos.stored ? cos_source.value : NULL;
            tables->stored_sin = tables->sin == sin.stored ? sin_source.value : NULL;
        }
        verdict->tables = tables;
    }
    *why = verdict->why;
    return verdict->tables;
}
