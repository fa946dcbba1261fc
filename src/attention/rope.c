#include "attention/rope.h"

#include "attention/program.h"
#include "ir/key.h"
#include "shapes/infer.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>

enum { ROWS_AT_A_TIME = 1024, CHECKED_TOKENS = 8, MOST_ROWS = 64 };

/* The cosines or the sines of a rotation, as a function of the call. The writer computes tables
 * from these after all passes have run, so they hold no node and no value. */
typedef struct Angles {
    const Program *program; /* gives the factor, or else its rows in `stored` */
    const Tensor *stored;
    int64_t width, pairs, length;
    const int64_t *columns; /* [pairs][2] */
    double sign;
    int64_t fixed[ROLE_COUNT]; /* the sizes that the model fixes; -1 for the others */
} Angles;

typedef struct Known {
    const RopeTables *tables;
    Error why;
} Known;

static Probe probe_of(const Angles *angles, int64_t batch, int64_t sequence, int64_t past)
{
    Probe probe = {.sizes = {0, batch, sequence, past}};
    for (Role role = ROLE_BATCH; role < ROLE_COUNT; role++)
        probe.sizes[role] = angles->fixed[role] < 0 ? probe.sizes[role] : angles->fixed[role];
    return probe;
}

static bool look_up_rows(const Tensor *table, Array *factor)
{
    Array rows = *factor;
    *factor = (Array){.dtype = table->dtype, .rank = 2, .dims = {rows.count, table->dims[1]}};
    bool ok = dtype_is_index(rows.dtype) && array_allocate(factor, MAX_ARRAY) == EVALUATED;
    Box box = tensor_box(table);
    void *bytes = reallocate(NULL, (size_t)rows.count, box.stride[0]);
    for (int64_t i = 0; ok && i < rows.count; i += box.extent[0]) {
        box.start[0] = rows.at[i].i;
        ok = box.start[0] >= 0 && box.start[0] < table->dims[0];
        for (box.extent[0] = 1; ok && i + box.extent[0] < rows.count &&
                                box.start[0] + box.extent[0] < table->dims[0] &&
                                rows.at[i + box.extent[0]].i == box.start[0] + box.extent[0];)
            box.extent[0]++;
        ok = ok && tensor_read(table, &box, (char *)bytes + (size_t)i * box.stride[0],
                               &(Error){.message = ""});
    }
    for (int64_t i = 0; ok && i < factor->count; i++)
        factor->at[i] = number_load(table->dtype, bytes, (size_t)i);
    free(bytes);
    array_free(&rows);
    return ok;
}

/* The factor on a probe: `width` numbers for each token, of every row or of all rows at once. */
static bool run_angles(const Angles *angles, const Probe *probe, Array *factor)
{
    int64_t per_row = probe->sizes[ROLE_SEQUENCE] * angles->width;
    bool ok = run_program(angles->program, probe, factor) == EVALUATED &&
              (!angles->stored || look_up_rows(angles->stored, factor)) &&
              (factor->count == per_row || factor->count == per_row * probe->sizes[ROLE_BATCH]);
    if (!ok)
        array_free(factor);
    return ok;
}

static double angle_at(const Angles *angles, const Array *factor, int64_t token, int64_t pair,
                       int which)
{
    int64_t index = token * angles->width + angles->columns[2 * pair + which];
    return angles->sign * array_real(factor, index < factor->count ? index : index % factor->count);
}

/* Rows `first` and on of the table, as one unpadded call computes them. */
static bool compute_rows(const Angles *angles, int64_t first, int64_t count, double *out)
{
    for (int64_t done = 0; done < count;) {
        Probe probe = probe_of(angles, 1, MIN(count - done, ROWS_AT_A_TIME), 0);
        int64_t sequence = probe.sizes[ROLE_SEQUENCE];
        probe.sizes[ROLE_PAST] = MAX(MIN(first + done, angles->length - sequence), 0);
        Array factor;
        if (!run_angles(angles, &probe, &factor))
            return false;
        for (int64_t token = first + done - probe.sizes[ROLE_PAST];
             token < sequence && done < count; token++, done++)
            for (int64_t pair = 0; pair < angles->pairs; pair++)
                out[done * angles->pairs + pair] = angle_at(angles, &factor, token, pair, 0);
        array_free(&factor);
    }
    return true;
}

static bool read_table(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    const Angles *angles = tensor->context;
    double *rows = reallocate(NULL, (size_t)(ROWS_AT_A_TIME * angles->pairs), sizeof *rows);
    bool ok = true;
    for (int64_t row = 0; ok && row < box->extent[0]; row++) {
        if (row % ROWS_AT_A_TIME == 0)
            ok = compute_rows(angles, box->start[0] + row,
                              MIN(ROWS_AT_A_TIME, box->extent[0] - row), rows);
        const double *from = rows + row % ROWS_AT_A_TIME * angles->pairs + box->start[1];
        for (int64_t i = 0; ok && i < box->extent[1]; i++)
            number_store(tensor->dtype, out + (size_t)row * box->stride[0], (size_t)i,
                         (Number){.f = from[i]});
    }
    free(rows);
    return ok || fail(err, "the rotary table could not be computed");
}

static bool pads_row_start(const Probe *probe, int64_t row, int64_t slot)
{
    return slot < (row + 1) % 3 && slot < probe_total(probe) - 1;
}

/* Row 0 starts near zero however long the past is; other rows end where the past does. */
static int64_t far_apart(const Probe *probe, int64_t row, int64_t slot)
{
    return row ? slot : slot - probe->sizes[ROLE_PAST];
}

static PositionOrigin origin_of(const Angles *angles)
{
    return angles->program->reads_positions ? FROM_POSITIONS
           : angles->program->reads_mask    ? FROM_MASK
                                            : FROM_SLOTS;
}

static int64_t position_of(const Angles *angles, const Probe *probe, int64_t row, int64_t slot)
{
    PositionOrigin origin = origin_of(angles);
    return origin == FROM_POSITIONS ? probe->position(probe, row, slot)
           : origin == FROM_MASK    ? tokens_before(probe, row, slot)
                                    : slot;
}

/* Every real token of the probe must get its position's row of the table, in both copies. */
static bool agrees_with_table(const Angles *angles, int64_t batch, int64_t new_tokens, int64_t past)
{
    Probe probe = probe_of(angles, batch, new_tokens, MAX(past, 0));
    probe.is_padding = pads_row_start;
    probe.position = far_apart;
    Array factor;
    if (probe_total(&probe) > angles->length)
        return true;
    if (!run_angles(angles, &probe, &factor))
        return false;
    double *expected = reallocate(NULL, (size_t)angles->pairs, sizeof *expected);
    int64_t sequence = probe.sizes[ROLE_SEQUENCE];
    bool ok = true;
    for (int64_t token = 0; ok && token < probe.sizes[ROLE_BATCH] * sequence; token++) {
        int64_t row = token / sequence, slot = probe.sizes[ROLE_PAST] + token % sequence;
        if (probe_pads(&probe, row, slot) || token % sequence >= CHECKED_TOKENS)
            continue;
        ok = compute_rows(angles, position_of(angles, &probe, row, slot), 1, expected);
        for (int64_t i = 0; ok && i < 2 * angles->pairs; i++)
            ok = angle_at(angles, &factor, token, i / 2, (int)(i % 2)) == expected[i / 2];
    }
    free(expected);
    array_free(&factor);
    return ok;
}

static bool depends_on_position_only(const Angles *angles)
{
    int64_t sequence = probe_of(angles, 1, 3, 0).sizes[ROLE_SEQUENCE];
    const int64_t pasts[] = {0, 5, angles->length / 2, MAX(angles->length - sequence, 0)};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT(pasts); i++)
        ok = agrees_with_table(angles, 3, 3, pasts[i]);
    /* Each size of the call, beyond each constant that it might be compared with. */
    EACH (landmark, angles->program->landmarks) {
        bool is_table_size = *landmark == angles->program->largest_table;
        ok = ok && agrees_with_table(angles, 2, 3, *landmark - 2) &&
             agrees_with_table(angles, 2, 3, *landmark + 1) &&
             (is_table_size || agrees_with_table(angles, 1, *landmark + 2, 0)) &&
             (*landmark > MOST_ROWS || agrees_with_table(angles, *landmark + 1, 1, 2));
    }
    return ok;
}

/* Rows of z = cos + i sin, or NULL if they cannot be computed. The caller frees them. */
static double complex *compute_turns(const Angles *cos, const Angles *sin, int64_t first,
                                     int64_t count)
{
    size_t size = (size_t)(count * cos->pairs);
    double *parts = reallocate(NULL, 2 * size, sizeof *parts);
    bool ok =
        compute_rows(cos, first, count, parts) && compute_rows(sin, first, count, parts + size);
    double complex *turns = ok ? reallocate(NULL, size, sizeof *turns) : NULL;
    for (size_t i = 0; ok && i < size; i++)
        turns[i] = parts[i] + I * parts[size + i];
    free(parts);
    return turns;
}

static double squared_length(double complex z)
{
    return creal(z) * creal(z) + cimag(z) * cimag(z);
}

/* z(a) z(b) must equal z(0) z(a + b), and keep the length of z(0) z(0), for `count` positions from
 * `a` on. */
static bool turns_evenly(const Angles *cos, const Angles *sin, int64_t a, int64_t b, int64_t count,
                         double epsilon)
{
    count = MIN(count, cos->length - a - b);
    if (a < 0 || count < 1)
        return true;
    double complex *zero = compute_turns(cos, sin, 0, 1), *step = compute_turns(cos, sin, b, 1);
    double complex *from = compute_turns(cos, sin, a, count),
                   *to = compute_turns(cos, sin, a + b, count);
    bool ok = zero && step && from && to;
    for (int64_t row = 0, i = 0; ok && row < count; row++) {
        /* Angles are computed in f32, so their error grows with the position. */
        double tolerance = 4 * epsilon + (double)(a + b + row + 4) * 0x1p-22;
        for (int64_t pair = 0; ok && pair < cos->pairs; pair++, i++) {
            double unit = squared_length(zero[pair]);
            ok = squared_length(from[i] * step[pair] - zero[pair] * to[i]) <=
                     tolerance * tolerance * unit * unit &&
                 fabs(squared_length(to[i]) - unit) <= 8 * epsilon * unit;
        }
    }
    free(zero), free(step), free(from), free(to);
    return ok;
}

/* A formula is tried from the start to the end of the table, and around its constants. Stored rows
 * may hold anything, so each is tried. */
static bool is_relative(const Angles *cos, const Angles *sin, double epsilon)
{
    bool ok = turns_evenly(cos, sin, cos->length - 2, 1, 1, epsilon) &&
              turns_evenly(cos, sin, (cos->length - 1) / 2, cos->length / 2, 1, epsilon);
    for (int64_t p = 1; ok && p < cos->length; p += 1 + p / 4)
        ok = turns_evenly(cos, sin, p, 1, 1, epsilon) && turns_evenly(cos, sin, p, p, 1, epsilon);
    EACH (landmark, cos->program->landmarks)
        ok = ok && turns_evenly(cos, sin, *landmark - 2, 1, 3, epsilon);
    bool reads_rows = cos->stored || sin->stored ||
                      MAX(cos->program->largest_table, sin->program->largest_table) >= cos->length;
    for (int64_t p = 0; ok && reads_rows && p < cos->length; p += ROWS_AT_A_TIME)
        ok = turns_evenly(cos, sin, p, 1, ROWS_AT_A_TIME, epsilon);
    return ok;
}

/* Finds a table that the factor is rows of, so that it need not be loaded. */
static Factor through_gather(Factor factor)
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

static bool compile_angles(const RopeTableMaker *maker, Factor factor, Angles *angles, Arena *arena,
                           Error *why)
{
    const Tensor *table = factor.rows ? constant_of(factor.value) : NULL;
    if (factor.rows && (!table || table->rank != 2 || !dtype_is_float(table->dtype) ||
                        table->dims[1] != angles->width))
        return fail(why, "its table is not a constant");
    Error cause;
    angles->program =
        compile_program(maker->decoder, factor.rows ? factor.rows : factor.value, arena, &cause);
    if (!angles->program)
        return fail(why, "its angle %s", cause.message);
    angles->stored = table;
    angles->length = table ? table->dims[0] : maker->length;
    for (Role role = ROLE_BATCH; role < ROLE_COUNT; role++)
        angles->fixed[role] =
            dim_is_number(maker->decoder->sizes[role]) ? maker->decoder->sizes[role].constant : -1;
    return true;
}

/* A table inside the program ends the model's context before ours would. */
static void limit_length(Angles *angles)
{
    double *row = reallocate(NULL, (size_t)angles->pairs, sizeof *row);
    int64_t largest = angles->program->largest_table;
    if (largest && largest < angles->length && !compute_rows(angles, angles->length - 1, 1, row))
        angles->length = largest;
    free(row);
}

/* Whether the stored table is, as it stands, the one that is wanted. */
static bool is_stored(const Angles *angles, Dtype dtype)
{
    if (!angles->stored || angles->stored->dtype != dtype || angles->width != angles->pairs ||
        angles->sign != 1 || angles->length != angles->stored->dims[0])
        return false;
    bool in_order = true;
    for (int64_t pair = 0; pair < angles->pairs; pair++)
        in_order &= angles->columns[2 * pair] == pair;
    Probe probe = probe_of(angles, 1, 3, 0);
    Array rows;
    in_order &= run_program(angles->program, &probe, &rows) == EVALUATED;
    for (int64_t i = 0; in_order && i < rows.count; i++)
        in_order = rows.at[i].i == i % probe.sizes[ROLE_SEQUENCE];
    array_free(&rows);
    return in_order;
}

static const Tensor *table_of(Arena *arena, Angles angles, Dtype dtype)
{
    if (is_stored(&angles, dtype))
        return angles.stored;
    angles.columns =
        arena_copy(arena, angles.columns, 2 * (size_t)angles.pairs, sizeof *angles.columns);
    return tensor_computed(arena, dtype, 2, (int64_t[]){angles.length, angles.pairs}, read_table,
                           arena_copy(arena, &angles, 1, sizeof angles));
}

static RopeTables *check_and_make(Arena *arena, Angles cos, Angles sin, Dtype dtype, Error *why)
{
    limit_length(&cos);
    limit_length(&sin);
    cos.length = sin.length = MIN(cos.length, sin.length);
    if (cos.length < 2 || origin_of(&cos) != origin_of(&sin) || !depends_on_position_only(&cos) ||
        !depends_on_position_only(&sin)) {
        error_set(why, "its angles depend on more than the token's position");
        return NULL;
    }
    if (!is_relative(&cos, &sin, dtype_epsilon(dtype))) {
        error_set(why, "its angles do not grow evenly with the position");
        return NULL;
    }
    RopeTables *tables = NEW(arena, RopeTables, 1);
    tables->cos = table_of(arena, cos, dtype);
    tables->sin = table_of(arena, sin, dtype);
    tables->origin = origin_of(&cos);
    return tables;
}

static void append_angles_key(Buffer *key, const Angles *angles)
{
    buffer_append(key, &angles->stored, sizeof(const Tensor *));
    APPEND(key, angles->width);
    APPEND(key, angles->pairs);
    APPEND(key, angles->sign);
    buffer_append(key, angles->columns, 2 * (size_t)angles->pairs * sizeof *angles->columns);
    program_append_key(key, angles->program);
}

const RopeTables *make_rope_tables(RopeTableMaker *maker, const Rope *rope, Dtype dtype, Error *why)
{
    Angles cos = {
        .width = rope->cos_width, .pairs = rope->pairs, .columns = rope->cos_columns, .sign = 1};
    Angles sin = {.width = rope->sin_width,
                  .pairs = rope->pairs,
                  .columns = rope->sin_columns,
                  .sign = rope->sin_sign};
    Factor cos_factor = through_gather(rope->cos), sin_factor = through_gather(rope->sin);
    if (!compile_angles(maker, cos_factor, &cos, maker->arena, why) ||
        !compile_angles(maker, sin_factor, &sin, maker->arena, why))
        return NULL;
    Buffer key = {0};
    APPEND(&key, dtype);
    append_angles_key(&key, &cos);
    append_angles_key(&key, &sin);
    void **slot = map_slot(&maker->known, key.bytes, key.size);
    buffer_free(&key);
    Known *known = *slot;
    if (!known) {
        known = *slot = NEW(maker->known.arena, Known, 1);
        RopeTables *tables = check_and_make(maker->arena, cos, sin, dtype, &known->why);
        if (tables) {
            tables->stored_cos = tables->cos == cos.stored ? cos_factor.value : NULL;
            tables->stored_sin = tables->sin == sin.stored ? sin_factor.value : NULL;
        }
        known->tables = tables;
    }
    *why = known->why;
    return known->tables;
}
