#include "model/cache_sizes.h"

#include "shapes/call.h"
#include "shapes/infer.h"

enum { CACHE_RANK = 4, HEADS_AXIS = 1, LENGTH_AXIS = 2, SIZE_AXIS = 3 };

typedef struct HeadSizes {
    Dim count, size;
} HeadSizes;

/* `appended` is [batch, heads, new, size], or [batch, new, heads * size] with `count` heads. */
static HeadSizes heads_of(const Value *appended, Dim count)
{
    if (appended && appended->type.rank == CACHE_RANK)
        return (HeadSizes){.count = appended->type.dims[HEADS_AXIS],
                           .size = appended->type.dims[SIZE_AXIS]};
    return (HeadSizes){.count = count,
                       .size = appended ? dim_div(last_dim(appended), count) : dim_unknown()};
}

/* What a reader of the cache demands of it. */
static HeadSizes demanded_by(const Use *use)
{
    const Node *node = use->node;
    int index = use_index(use);
    Dim kv_heads = dim_of(attr_int(node, "kv_num_heads", 0));
    if (node->op == OP_Concat && index == 0 && axis_of((Call){.node = node}, 0) == LENGTH_AXIS)
        return heads_of(input(node, 1), dim_unknown());
    if (node->op == OP_TensorScatter && index == 0 &&
        axis_of((Call){.node = node}, -2) == LENGTH_AXIS)
        return heads_of(input(node, 1), dim_unknown());
    if (node->op == OP_Attention && (index == ATTENTION_PAST_KEY || index == ATTENTION_PAST_VALUE))
        return heads_of(input(node, index == ATTENTION_PAST_KEY ? 1 : 2), kv_heads);
    if (node->op == OP_GroupQueryAttention && (index == GQA_PAST_KEY || index == GQA_PAST_VALUE)) {
        bool holds_pairs = attr_int(node, "kv_cache_bit_width", 0) == 4;
        Dim size = heads_of(output(node, 0), dim_of(attr_int(node, "num_heads", 0))).size;
        return (HeadSizes){.count = kv_heads, .size = holds_pairs ? dim_unknown() : size};
    }
    return (HeadSizes){.count = dim_unknown(), .size = dim_unknown()};
}

static bool learn_size(Value *cache, int axis, Dim size)
{
    bool is_new =
        !dim_is_number(cache->type.dims[axis]) && dim_is_number(size) && size.constant > 0;
    if (is_new)
        set_input_dim(cache, axis, size);
    return is_new;
}

bool learn_cache_sizes(Values caches)
{
    bool learnt = false;
    EACH (cache, caches) {
        EACH_USE (use, *cache) {
            /* A node in a branch may never run. */
            if ((*cache)->type.rank != CACHE_RANK || !use->node || use->node->graph->owner)
                continue;
            HeadSizes heads = demanded_by(use);
            learnt |= learn_size(*cache, HEADS_AXIS, heads.count);
            learnt |= learn_size(*cache, SIZE_AXIS, heads.size);
        }
    }
    return learnt;
}
