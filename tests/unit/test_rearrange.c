/* Each recipe is built beside its bytes, which plain loops compute. */
#include "harness.h"

#include "weights/rearrange.h"
#include "weights/tiles.h"

#include <string.h>

enum { RANK = 3 };

typedef struct Twin {
    const Tensor *recipe;
    int64_t dims[RANK];
    size_t item;
    char *bytes;
} Twin;

static const Dtype dtypes[] = {U8, F16, F32, I64, C128};
static const int64_t perms[][RANK] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2},
                                      {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};

static void advance(int64_t at[RANK], const int64_t dims[RANK])
{
    for (int axis = RANK - 1; ++at[axis] == dims[axis] && axis > 0; axis--)
        at[axis] = 0;
}

static char *element(const Twin *twin, const int64_t at[RANK])
{
    return twin->bytes +
           (size_t)((at[0] * twin->dims[1] + at[1]) * twin->dims[2] + at[2]) * twin->item;
}

static size_t size_of(const Twin *twin)
{
    return (size_t)(twin->dims[0] * twin->dims[1] * twin->dims[2]) * twin->item;
}

static Twin stored(Arena *arena, Dtype dtype, const int64_t dims[RANK])
{
    Twin twin = {.dims = {dims[0], dims[1], dims[2]}, .item = dtype_bits(dtype) / 8};
    twin.bytes = noise(arena, size_of(&twin));
    twin.recipe = tensor_in_memory(arena, dtype, RANK, dims, twin.bytes);
    return twin;
}

static Twin transposed(Arena *arena, Twin x, const int64_t perm[RANK])
{
    Twin y = {.recipe = tensor_transpose(arena, x.recipe, perm),
              .dims = {x.dims[perm[0]], x.dims[perm[1]], x.dims[perm[2]]},
              .item = x.item,
              .bytes = NEW(arena, char, size_of(&x))};
    for (int64_t at[RANK] = {0}; at[0] < x.dims[0]; advance(at, x.dims))
        memcpy(element(&y, (int64_t[]){at[perm[0]], at[perm[1]], at[perm[2]]}), element(&x, at),
               x.item);
    return y;
}

static Twin joined(Arena *arena, Twin a, Twin b, int axis)
{
    Twin y = a;
    y.recipe = tensor_concat(
        arena, (Tensors){.at = (const Tensor *[]){a.recipe, b.recipe}, .count = 2}, axis);
    y.dims[axis] += b.dims[axis];
    y.bytes = NEW(arena, char, size_of(&y));
    for (int64_t at[RANK] = {0}; at[0] < y.dims[0]; advance(at, y.dims)) {
        int64_t from[RANK] = {at[0], at[1], at[2]};
        bool is_second = at[axis] >= a.dims[axis];
        from[axis] -= is_second ? a.dims[axis] : 0;
        memcpy(element(&y, at), element(is_second ? &b : &a, from), y.item);
    }
    return y;
}

/* With a run, a repeat and a step back. */
static Twin selected(Arena *arena, Twin x, int axis)
{
    static const int64_t indices[] = {1, 2, 2, 0, 1};
    Twin y = x;
    y.dims[axis] = COUNT(indices);
    y.recipe = tensor_select(arena, x.recipe, axis, indices, y.dims[axis]);
    y.bytes = NEW(arena, char, size_of(&y));
    for (int64_t at[RANK] = {0}; at[0] < y.dims[0]; advance(at, y.dims)) {
        int64_t from[RANK] = {at[0], at[1], at[2]};
        from[axis] = indices[at[axis]];
        memcpy(element(&y, at), element(&x, from), y.item);
    }
    return y;
}

static bool box_matches(const Twin *twin, const Box *box, const char *memory)
{
    for (int64_t at[RANK] = {0}; at[0] < box->extent[0]; advance(at, box->extent)) {
        int64_t from[RANK];
        size_t offset = 0;
        for (int axis = 0; axis < RANK; axis++) {
            from[axis] = box->start[axis] + at[axis];
            offset += (size_t)at[axis] * box->stride[axis];
        }
        if (memcmp(memory + offset, element(twin, from), twin->item) != 0)
            return false;
    }
    return true;
}

/* Reads it whole, and then without its outer layer into unaligned memory. */
static void check_twin(Arena *arena, Twin twin)
{
    char *memory = NEW(arena, char, size_of(&twin) + 1);
    assert_memory_equal(twin.recipe->dims, twin.dims, sizeof twin.dims);
    assert_true(tensor_load(twin.recipe, memory, &(Error){.message = ""}));
    assert_memory_equal(memory, twin.bytes, size_of(&twin));

    Box box = tensor_box(twin.recipe);
    for (int axis = 0; axis < RANK; axis++) {
        box.start[axis] = 1;
        box.extent[axis] -= 2;
    }
    assert_true(tensor_read(twin.recipe, &box, memory + 1, &(Error){.message = ""}));
    assert_true(box_matches(&twin, &box, memory + 1));
}

static void transposes_compose(void **state)
{
    for (size_t d = 0; d < COUNT(dtypes); d++) {
        Twin x = stored(*state, dtypes[d], (int64_t[]){4, 35, 37});
        for (size_t i = 0; i < COUNT(perms); i++) {
            Twin once = transposed(*state, x, perms[i]);
            for (size_t j = 0; j < COUNT(perms); j++)
                check_twin(*state, transposed(*state, once, perms[j]));
        }
    }
}

static void joins_selections_and_transposes_compose(void **state)
{
    for (size_t d = 0; d < COUNT(dtypes); d++) {
        for (int axis = 0; axis < RANK; axis++) {
            Twin x = stored(*state, dtypes[d], (int64_t[]){4, 7, 9});
            Twin both = joined(*state, x, selected(*state, x, axis), axis);
            for (size_t i = 0; i < COUNT(perms); i++) {
                Twin permuted = transposed(*state, both, perms[i]);
                check_twin(*state, permuted);
                check_twin(*state, selected(*state, permuted, axis));
                check_twin(*state, joined(*state, permuted, permuted, axis));
            }
        }
    }
}

static void two_transposes_cancel(void **state)
{
    const Tensor *x = stored(*state, F32, (int64_t[]){2, 3, 4}).recipe;
    assert_ptr_equal(tensor_matrix_transpose(*state, tensor_matrix_transpose(*state, x)), x);
}

static void unlike_parts_do_not_join(void **state)
{
    const Tensor *parts[] = {stored(*state, I32, (int64_t[]){2, 3, 4}).recipe,
                             stored(*state, F32, (int64_t[]){2, 3, 4}).recipe,
                             stored(*state, F32, (int64_t[]){2, 3, 5}).recipe};
    assert_null(tensor_concat(*state, (Tensors){.at = parts, .count = 2}, 0));
    assert_null(tensor_concat(*state, (Tensors){.at = parts + 1, .count = 2}, 0));
    assert_non_null(tensor_concat(*state, (Tensors){.at = parts + 1, .count = 2}, 2));
}

typedef struct Coverage {
    Twin twin;
    _Atomic size_t tiles, bytes;
} Coverage;

static bool check_tile(void *context, const Tile *tile, char *memory, Error *err)
{
    Coverage *coverage = context;
    coverage->tiles++;
    coverage->bytes += tile->size;
    return tensor_read(tile->tensor, &tile->box, memory, err) &&
           box_matches(&coverage->twin, &tile->box, memory);
}

static void tiles_cover_a_large_ragged_transpose(void **state)
{
    Twin x = stored(*state, I64, (int64_t[]){1, 2111, 2203});
    Coverage coverage = {.twin = transposed(*state, x, perms[1])};
    assert_true(each_tile((Tensors){.at = &coverage.twin.recipe, .count = 1}, check_tile, &coverage,
                          &(Workers){.threads = 3}, &(Error){.message = ""}));
    assert_true(coverage.tiles > 1);
    assert_int_equal(coverage.bytes, size_of(&x));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(transposes_compose),
        TEST(joins_selections_and_transposes_compose),
        TEST(two_transposes_cancel),
        TEST(unlike_parts_do_not_join),
        TEST(tiles_cover_a_large_ragged_transpose),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
