/* Lowers RelativePositionBias, which is T5's: each head has a learned bias for each bucket of
 * distances. */
#include "model/constant.h"
#include "passes/lower/layout.h"
#include "passes/lower/lowerings.h"

#include <math.h>

enum { TABLE, QUERY_COUNT, KEY_COUNT };
enum { LONGEST_DISTANCE = 1 << 20 };

/* The first half of the buckets hold one distance each, and the others ever more. */
static int64_t bucket_of(int64_t distance, int64_t buckets, int64_t farthest)
{
    int64_t exact = buckets / 2;
    if (distance < exact)
        return distance;
    float share = logf((float)distance / (float)exact) / logf((float)farthest / (float)exact);
    return MIN(exact + (int64_t)(share * (float)(buckets - exact)), buckets - 1);
}

/* For each offset from a query to a key, from -farthest to farthest. Further ones are like those.
 */
static Int64s buckets_by_offset(Arena *arena, int64_t buckets, int64_t farthest,
                                bool is_bidirectional)
{
    Int64s list = {0};
    int64_t each_way = is_bidirectional ? buckets / 2 : buckets;
    for (int64_t offset = -farthest; offset <= farthest; offset++) {
        int64_t later =
            is_bidirectional ? each_way + bucket_of(MAX(offset, 0), each_way, farthest) : 0;
        PUSH(arena, &list, offset > 0 ? later : bucket_of(-offset, each_way, farthest));
    }
    return list;
}

static Value *emit_slots(Rewriter *rw, Value *count)
{
    Value *vector = emit_reshape_to(rw, count, INTS(1));
    return emit_range(rw, APPLY(Gather, vector, emit_scalar(rw, I64, 0)));
}

const char *lower_position_bias(Rewriter *rw)
{
    const Node *node = rw->root;
    Value *table = input(node, TABLE);
    int64_t farthest = attr_int(node, "max_distance", 0), dims[MAX_RANK];
    if (table->type.rank != 2 || !read_fixed_shape(&table->type, dims) || dims[0] < 4 ||
        farthest <= dims[0] / 2 || farthest > LONGEST_DISTANCE)
        return "its count of buckets is not known, or does not suit its max_distance";
    Value *queries = emit_unsqueeze(rw, emit_slots(rw, input(node, QUERY_COUNT)), INTS(1));
    Value *offsets = APPLY(Sub, emit_slots(rw, input(node, KEY_COUNT)), queries);
    Value *indices = APPLY(Add, offsets, emit_scalar(rw, I64, (double)farthest));
    indices = APPLY(Min, APPLY(Max, indices, emit_scalar(rw, I64, 0)),
                    emit_scalar(rw, I64, 2 * (double)farthest));
    Int64s buckets =
        buckets_by_offset(rw->arena, dims[0], farthest, attr_int(node, "is_bidirectional", 0) != 0);
    /* The table says that it is [buckets, heads], but lies in memory head by head. */
    Value *by_head = emit_reshape_to(rw, table, INTS(1, dims[1], dims[0]));
    replace(output(node, 0),
            emit(rw, OP_Gather, IN(by_head, APPLY(Gather, emit_ints(rw, buckets), indices)),
                 ATTRS(INT(axis, 2))));
    return NULL;
}
