#include "weights/family.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 8 }; /* of each member's rows, in bytes */

bool family_rows(const Family *family, int64_t first, int64_t count, bool is_final,
                 char *rows[FAMILY_SIZE], Error *err)
{
    size_t starts[FAMILY_SIZE + 1] = {0};
    for (int i = 0; i < family->count; i++) {
        size_t end = starts[i] + (size_t)count * tensor_box(family->members[i]).stride[0];
        starts[i + 1] = (end + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    }
    rows[0] = reallocate(NULL, starts[family->count], 1);
    for (int i = 1; i < family->count; i++)
        rows[i] = rows[0] + starts[i];
    return family->make_rows(family, first, count, rows, is_final, err);
}

/* Bytes of a tensor, from an offset on. */
typedef struct Stretch {
    const char *bytes;
    uint64_t offset;
} Stretch;

static bool copy_run(const void *context, uint64_t offset, char *out, size_t size, Error *err)
{
    const Stretch *stretch = context;
    (void)err;
    memcpy(out, stretch->bytes + (offset - stretch->offset), size);
    return true;
}

static bool read_member(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    char *rows[FAMILY_SIZE];
    bool ok = family_rows(tensor->member.family, box->start[0], box->extent[0], false, rows, err);
    Stretch stretch = {.bytes = rows[tensor->member.index],
                       .offset = (uint64_t)box->start[0] * tensor_box(tensor).stride[0]};
    ok = ok && box_each_run(tensor, box, out, copy_run, &stretch, err);
    free(rows[0]);
    return ok;
}

void family_add(Arena *arena, Family *family, Dtype dtype, int rank, const int64_t *dims)
{
    Tensor *tensor = tensor_computed(arena, dtype, rank, dims, read_member, NULL);
    tensor->recipe = RECIPE_MEMBER;
    tensor->member.family = family;
    tensor->member.index = family->count;
    family->members[family->count] = tensor;
    family->count++;
}
