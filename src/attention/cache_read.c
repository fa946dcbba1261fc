/* The operand is traced back to the cache (trace.h). It is a stack of matrices, [..., total, size]
 * or their transposes, and the one that each row and query head gets is compared, element by
 * element, with the head of the cache that GroupQueryAttention would give it. */
#include "attention/cache_read.h"

#include "attention/trace.h"
#include "shapes/infer.h"

enum { NO_MATRIX = -1 };

/* Which matrix of the operand a fused operator gives to a row and query head. */
static int64_t matrix_in_fused_operator(const Trace *trace, int64_t row, int64_t head,
                                        int64_t query_heads)
{
    const Array *operand = &trace->result;
    if (operand->rank != 4 || query_heads % operand->dims[1] != 0 ||
        operand->dims[0] != trace->probe.sizes[ROLE_BATCH])
        return NO_MATRIX;
    int64_t group_size = query_heads / operand->dims[1];
    return row * operand->dims[1] + head / group_size;
}

/* The same for a MatMul, which broadcasts its batch axes. One matrix of its result may hold the
 * queries of several heads, one head after the other. */
static int64_t matrix_in_matmul(const Trace *trace, const Node *matmul, int64_t row, int64_t head,
                                int64_t query_heads)
{
    Array result;
    if (!array_of_shape(&result, &output(matmul, 0)->type, trace->probe.sizes) || result.rank < 2)
        return NO_MATRIX;
    int64_t new_tokens = trace->probe.sizes[ROLE_SEQUENCE];
    int64_t queries_per_matrix = result.dims[result.rank - 2];
    Array operand_batch = matmul_batch_axes(&trace->result);
    Array result_batch = matmul_batch_axes(&result);
    int64_t strides[MAX_RANK];
    if (queries_per_matrix == 0 || queries_per_matrix % new_tokens != 0 ||
        !broadcast_strides(&operand_batch, &result_batch, strides))
        return NO_MATRIX;
    int64_t first_query = (row * query_heads + head) * new_tokens;
    return strided_offset(&result_batch, strides, first_query / queries_per_matrix);
}

/* Whether a matrix of the operand is `scale` times a matrix of the cache. */
static bool is_scaled_copy(const Trace *trace, int64_t matrix, int64_t cache_matrix,
                           bool transposed, double scale)
{
    int64_t total = trace->source.dims[2], size = trace->source.dims[3];
    for (int64_t slot = 0; slot < total; slot++) {
        for (int64_t channel = 0; channel < size; channel++) {
            int64_t in_cache = slot * size + channel;
            int64_t in_operand = transposed ? channel * total + slot : in_cache;
            const LinearSum *sum = sum_at(trace, matrix * total * size + in_operand);
            const Summand *summand = &sum->summands[0];
            if (sum->count != 1 || summand->factor || summand->coefficient != scale ||
                summand->source_index != cache_matrix * total * size + in_cache)
                return false;
        }
    }
    return true;
}

static bool reads_cache_in_groups(const Trace *trace, const Node *matmul, bool transposed,
                                  int64_t query_heads, double *scale)
{
    const Array *cache = &trace->source, *operand = &trace->result;
    int64_t batch = trace->probe.sizes[ROLE_BATCH];
    if (cache->rank != 4 || cache->dims[0] != batch || operand->rank < 2 ||
        query_heads % cache->dims[1] != 0)
        return false;
    int64_t cache_heads = cache->dims[1], total = cache->dims[2], size = cache->dims[3];
    if (operand->dims[operand->rank - 1] != (transposed ? total : size) ||
        operand->dims[operand->rank - 2] != (transposed ? size : total))
        return false;

    *scale = sum_at(trace, 0)->summands[0].coefficient;
    int64_t group_size = query_heads / cache_heads;
    for (int64_t row = 0; row < batch; row++) {
        for (int64_t head = 0; head < query_heads; head++) {
            int64_t matrix = matmul ? matrix_in_matmul(trace, matmul, row, head, query_heads)
                                    : matrix_in_fused_operator(trace, row, head, query_heads);
            int64_t cache_matrix = row * cache_heads + head / group_size;
            if (matrix == NO_MATRIX ||
                !is_scaled_copy(trace, matrix, cache_matrix, transposed, *scale))
                return false;
        }
    }
    return *scale > 0;
}

/* A static cache is too long to trace. What holds for a cache of any length holds for it too. */
static void type_as_growing(const Decoder *decoder, Values path, Arena *arena)
{
    Type *cache = &path.at[path.count - 1]->type;
    Dim *dims = arena_copy(arena, cache->dims, KV_RANK, sizeof *dims);
    dims[KV_LENGTH_AXIS] = total_length(decoder);
    cache->dims = dims;
    for (size_t i = path.count - 1; i > 0; i--)
        infer_node(path.at[i - 1]->producer, true);
}

bool find_cache_read(const Decoder *decoder, Value *value, const Node *matmul, bool transposed,
                     int64_t query_heads, Arena *arena, CacheRead *read)
{
    /* The caller checks the casts on the path, once it knows the cache's type. */
    read->path = find_linear_sources(decoder, value, NO_DTYPE, arena);
    read->cache = read->path.at[read->path.count - 1];
    VEC(Type) types = {0};
    EACH (each, read->path)
        PUSH(arena, &types, (*each)->type);
    if (has_static_cache(decoder->interface) && read->cache->type.rank == KV_RANK)
        type_as_growing(decoder, read->path, arena);
    Trace trace;
    bool fits = trace_between(decoder, read->cache, value, &trace) &&
                reads_cache_in_groups(&trace, matmul, transposed, query_heads, &read->scale);
    trace_free(&trace);
    for (size_t i = 0; i < types.count; i++)
        read->path.at[i]->type = types.at[i];
    return fits;
}
