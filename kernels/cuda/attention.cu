/* A decode step of attention in one kernel, on Hopper: RoPE, the KV cache's update, and attention
 * that is split along the cache.
 *
 * A cluster takes one KV head of one sequence, with up to eight of its query heads. Its warps take
 * the cache's tiles of 16 tokens in turn, straight from global memory into mma fragments:
 *
 *     scores[head, token] = Q @ K^T       sums^T[channel, head] += V^T @ P^T
 *
 * The first gives P^T in the very registers that the second wants it in. Channels are in whatever
 * order lets a lane load 16 bytes at once. The warps' softmaxes are merged in a fixed order, first
 * within each block and then across the cluster. */
extern "C" {
#include "cuda/launch.h"
}

#include "cuda/cluster.cuh"
#include "cuda/grid.cuh"
#include "cuda/mbarrier.cuh"
#include "cuda/mma.cuh"

constexpr int WARPS = 8, THREADS = WARPS * WARP_SIZE;
constexpr int BLOCK_HEADS = MMA_N;

#if HOPPER
constexpr int TILE = 16; /* tokens of the cache */
constexpr float LOG2_E = 1.4426950408889634F;
/* Below every score, and finite, so that a difference of two is no NaN. */
constexpr float NO_SCORE = -1e38F;

/* Four channels of one head, weighted by exp2(score - largest), and the total of those weights. */
struct Share {
    float4 sums;
    float largest, total;
};

/* `share_at(i)` gives each of up to MOST shares. */
template <int MOST, class ShareAt> DEVICE Share merge(int count, ShareAt share_at)
{
    Share all = {{}, NO_SCORE, 0};
    UNROLLED
    for (int i = 0; i < MOST && i < count; i++)
        all.largest = fmaxf(all.largest, share_at(i).largest);
    UNROLLED
    for (int i = 0; i < MOST && i < count; i++) {
        Share one = share_at(i);
        float weight = exp2f(one.largest - all.largest);
        all.total += weight * one.total;
        all.sums = {all.sums.x + weight * one.sums.x, all.sums.y + weight * one.sums.y,
                    all.sums.z + weight * one.sums.z, all.sums.w + weight * one.sums.w};
    }
    return all;
}

/* What falls to a block. */
template <class T, int SIZE> struct Heads {
    int first, count; /* of its query heads */
    int kv_head, sequence;
    bool writes_cache;
    T *keys, *values;

    DEVICE explicit Heads(const AttentionStep &step) : sequence(blockIdx.z)
    {
        int group = step.heads / step.kv_heads, parts = gridDim.y / step.kv_heads;
        int in_group = blockIdx.y % parts * BLOCK_HEADS;
        kv_head = blockIdx.y / parts;
        first = kv_head * group + in_group;
        count = min(BLOCK_HEADS, group - in_group);
        writes_cache = in_group == 0 && blockIdx.x == 0;
        int64_t start = (int64_t{sequence} * step.kv_heads + kv_head) * step.slots * SIZE;
        keys = static_cast<T *>(step.keys) + start;
        values = static_cast<T *>(step.values) + start;
    }
};

/* The new token's key, its value, and its queries. */
enum { NEW_KEY, NEW_VALUE, FIRST_QUERY, NEW_ROWS = FIRST_QUERY + BLOCK_HEADS };

/* Applies RoPE. All loads come before the first store, which they would otherwise wait for. */
template <class T, int SIZE>
DEVICE void take_new_token(const AttentionStep &step, const Heads<T, SIZE> &heads, int position,
                           bool is_stored, T (&rows)[NEW_ROWS][SIZE])
{
    constexpr int ROWS_AT_ONCE = THREADS / SIZE, TURNS = (NEW_ROWS - 1) / ROWS_AT_ONCE + 1;
    const int channel = threadIdx.x % SIZE, half = step.rotary_size / 2;
    const bool is_second = step.is_interleaved ? channel % 2 : channel >= half;
    const int distance = step.is_interleaved ? 1 : half;
    int partner = channel;
    float cos = 1, sin = 0;
    if (channel < step.rotary_size) {
        int64_t angle = int64_t{position} * half +
                        (step.is_interleaved ? channel / 2 : channel - is_second * half);
        partner += is_second ? -distance : distance;
        cos = static_cast<const T *>(step.cos)[angle];
        sin = static_cast<const T *>(step.sin)[angle];
    }
    const T *qkv = static_cast<const T *>(step.qkv) +
                   int64_t{heads.sequence} * (step.heads + 2 * step.kv_heads) * SIZE;
    T own[TURNS] = {}, other[TURNS] = {};
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        int row = turn * ROWS_AT_ONCE + threadIdx.x / SIZE;
        int head = row < FIRST_QUERY ? step.heads + row * step.kv_heads + heads.kv_head
                                     : heads.first + row - FIRST_QUERY;
        if (row < FIRST_QUERY + heads.count) {
            own[turn] = qkv[head * SIZE + channel];
            other[turn] = qkv[head * SIZE + partner];
        }
    }
    UNROLLED
    for (int turn = 0; turn < TURNS; turn++) {
        int row = turn * ROWS_AT_ONCE + threadIdx.x / SIZE;
        T rotated = float(own[turn]) * cos + float(other[turn]) * (is_second ? sin : -sin);
        T value = row == NEW_VALUE || partner == channel ? own[turn] : rotated;
        if (row < NEW_ROWS)
            rows[row][channel] = value;
        if (row < FIRST_QUERY && heads.writes_cache && is_stored)
            (row == NEW_KEY ? heads.keys : heads.values)[int64_t{position} * SIZE + channel] =
                value;
    }
}

struct FromL2 {
    DEVICE Chunk operator()(const void *address) const
    {
        return bit_cast<Chunk>(__ldcg(static_cast<const uint4 *>(address)));
    }
};

struct FromShared {
    DEVICE Chunk operator()(const void *address) const
    {
        return *static_cast<const Chunk *>(address);
    }
};

/* A lane's part of 16 tokens. Lane 4g + t has the keys of the tokens g and g + 8, from channel 8t
 * in steps of 32; and the values of the tokens 2t, 2t + 1, 2t + 8 and 2t + 9, from channel 8g in
 * steps of 64. */
template <class T, int SIZE> struct Tile {
    static constexpr int KEY_CHUNKS = SIZE / 32, VALUE_CHUNKS = SIZE / 64;
    Chunk keys[2][KEY_CHUNKS] = {}, values[4][VALUE_CHUNKS] = {};

    DEVICE static int key_token(int i)
    {
        return MMA_N * i + quad_index();
    }

    DEVICE static int value_token(int i)
    {
        return MMA_N * (i / 2) + 2 * lane_in_quad() + i % 2;
    }

    template <class Load>
    DEVICE static void load_key(Chunk (&key)[KEY_CHUNKS], const T *row, Load load)
    {
        UNROLLED
        for (int i = 0; i < KEY_CHUNKS; i++)
            key[i] = load(row + (QUAD * i + lane_in_quad()) * CHUNK_ELEMENTS);
    }

    /* Takes the tokens for which `is_wanted(token)`, from rows that are `pitch` elements apart. */
    template <class Load, class IsWanted>
    DEVICE void take(const T *first_key, const T *first_value, int pitch, Load load,
                     IsWanted is_wanted)
    {
        UNROLLED
        for (int i = 0; i < 2; i++)
            if (is_wanted(key_token(i)))
                load_key(keys[i], first_key + key_token(i) * pitch, load);
        UNROLLED
        for (int i = 0; i < 4 * VALUE_CHUNKS; i++) {
            int token = value_token(i / VALUE_CHUNKS),
                chunk = MMA_N * (i % VALUE_CHUNKS) + quad_index();
            if (is_wanted(token))
                values[i / VALUE_CHUNKS][i % VALUE_CHUNKS] =
                    load(first_value + token * pitch + chunk * CHUNK_ELEMENTS);
        }
    }

    /* From the cache. Slots from `position` on may hold anything, and are left as zeros. */
    DEVICE Tile(const Heads<T, SIZE> &heads, int first, int position)
    {
        take(heads.keys + int64_t{first} * SIZE, heads.values + int64_t{first} * SIZE, SIZE,
             FromL2(), [&](int token) { return first + token < position; });
    }

    DEVICE void take_token(int place, const T *key, const T *value)
    {
        take(key, value, 0, FromShared(), [&](int token) { return token == place; });
    }
};

/* A warp's online softmax. Lane 4g + t has the `largest` of head g, and a part of its `total`. */
template <class T, int SIZE> struct WarpAttention {
    using Tokens = Tile<T, SIZE>;
    static constexpr int PAIRS_PER_CHUNK = CHUNK_ELEMENTS / 2;
    float largest = NO_SCORE, total = 0;
    /* Of the channels 64c + 8g + 2p + i / 2, and the heads 2t + i % 2. */
    float sums[Tokens::VALUE_CHUNKS][PAIRS_PER_CHUNK][MMA_ACCUMULATORS] = {};

    /* Of head g and the lane's value tokens, as powers of 2. Only `count` tokens are real. */
    DEVICE static void score(const AttentionStep &step, const T *query_row, const Tokens &tile,
                             int count, float (&scores)[4])
    {
        Chunk query[Tokens::KEY_CHUNKS];
        Tokens::load_key(query, query_row, FromShared());
        float acc[2][MMA_ACCUMULATORS] = {};
        UNROLLED
        for (int i = 0; i < Tokens::KEY_CHUNKS * PAIRS_PER_CHUNK; i += 2) {
            int chunk = i / PAIRS_PER_CHUNK, pair = i % PAIRS_PER_CHUNK;
            const uint32_t a[] = {query[chunk].pairs[pair], 0, query[chunk].pairs[pair + 1], 0};
            WarpMma::mma<T>(acc[0], a, tile.keys[0][chunk].pairs + pair);
            WarpMma::mma<T>(acc[1], a, tile.keys[1][chunk].pairs + pair);
        }
        UNROLLED
        for (int i = 0; i < 4; i++) {
            float score = acc[i / 2][i % 2] * step.scale;
            if (step.softcap > 0)
                score = step.softcap * tanhf(score / step.softcap);
            scores[i] = Tokens::value_token(i) < count ? score * LOG2_E : -INFINITY;
        }
    }

    DEVICE void add(const Tokens &tile, float (&scores)[4])
    {
        float raised =
            fmaxf(fmaxf(fmaxf(scores[0], scores[1]), fmaxf(scores[2], scores[3])), largest);
        raised = fmaxf(raised, __shfl_xor_sync(ALL_LANES, raised, 1));
        raised = fmaxf(raised, __shfl_xor_sync(ALL_LANES, raised, 2));
        const float decay = exp2f(largest - raised);
        largest = raised;
        total *= decay;
        UNROLLED
        for (float &score : scores) {
            score = exp2f(score - largest);
            total += score;
        }
        const uint32_t weights[] = {floats_to_pair<T>(scores[0], scores[1]),
                                    floats_to_pair<T>(scores[2], scores[3])};
        const float decays[] = {__shfl_sync(ALL_LANES, decay, 2 * lane_in_quad() * QUAD),
                                __shfl_sync(ALL_LANES, decay, (2 * lane_in_quad() + 1) * QUAD)};
        constexpr uint32_t HALVES_OF_EACH[] = {0x5410, 0x7632};
        UNROLLED
        for (int j = 0; j < Tokens::VALUE_CHUNKS * PAIRS_PER_CHUNK; j++) {
            int chunk = j / PAIRS_PER_CHUNK, pair = j % PAIRS_PER_CHUNK;
            uint32_t a[4];
            UNROLLED
            for (int i = 0; i < 4; i++) {
                a[i] = __byte_perm(tile.values[i / 2 * 2][chunk].pairs[pair],
                                   tile.values[i / 2 * 2 + 1][chunk].pairs[pair],
                                   HALVES_OF_EACH[i % 2]);
                sums[chunk][pair][i] *= decays[i % 2];
            }
            WarpMma::mma<T>(sums[chunk][pair], a, weights);
        }
    }
};

/* What a warp has found, in shared memory. */
template <int SIZE> struct alignas(sizeof(float4)) WarpResult {
    float sums[BLOCK_HEADS][SIZE + ACCUMULATOR_PADDING];
    float largest[BLOCK_HEADS], total[BLOCK_HEADS];

    template <class T> DEVICE void store(const WarpAttention<T, SIZE> &warp, int heads)
    {
        largest[quad_index()] = warp.largest;
        total[quad_index()] = sum_over_lanes<QUAD>(warp.total);
        UNROLLED
        for (int j = 0; j < SIZE / 16; j++) {
            int odd_head = j % 2, half = j / 2 % 2, chunk = j / 4;
            int head = 2 * lane_in_quad() + odd_head;
            const auto *pairs = warp.sums[chunk] + 2 * half;
            if (head < heads)
                *reinterpret_cast<float4 *>(
                    &sums[head][64 * chunk + 8 * quad_index() + 4 * half]) = {
                    pairs[0][odd_head], pairs[0][2 + odd_head], pairs[1][odd_head],
                    pairs[1][2 + odd_head]};
        }
    }

    DEVICE Share share(int head, int channel) const
    {
        return {*reinterpret_cast<const float4 *>(&sums[head][channel]), largest[head],
                total[head]};
    }
};

/* Each thread's share goes to one block of the cluster, which merges it with those of the same
 * thread of the others. The stores are asynchronous: a cluster barrier would also wait for global
 * memory. The number of splits is a power of two. */
struct Inbox {
    static constexpr int SENT_BYTES = sizeof(float4) + 2 * sizeof(float);
    Share shares[THREADS];
    uint64_t barrier_state;

    DEVICE Mbarrier barrier() const
    {
        return {uint32_t(__cvta_generic_to_shared(&barrier_state))};
    }

    /* All threads of the cluster call it. The first `senders` of each block will have a share. */
    DEVICE void open(int senders)
    {
        if (threadIdx.x == 0) {
            barrier().init(1);
            barrier().arrive_and_expect(senders * SENT_BYTES);
            asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        }
        __syncwarp();
        sync_cluster_shared_memory();
    }

    /* Returns whether this thread now has the merged share. */
    DEVICE bool exchange(Share &share)
    {
        const unsigned splits = gridDim.x, owner = threadIdx.x & (splits - 1);
        const Share *group = shares + (threadIdx.x - owner);
        uint32_t place = in_block(owner, __cvta_generic_to_shared(group + blockIdx.x));
        uint32_t arrival = in_block(owner, barrier().address);
        asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], "
                     "{%2, %3, %4, %5}, [%1];"
                     "st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0 + 16], "
                     "{%6, %7}, [%1];" ::"r"(place),
                     "r"(arrival), "f"(share.sums.x), "f"(share.sums.y), "f"(share.sums.z),
                     "f"(share.sums.w), "f"(share.largest), "f"(share.total)
                     : "memory");
        if (owner != blockIdx.x)
            return false;
        barrier().wait(0);
        share = merge<MAX_SPLITS>(splits, [&](int i) { return group[i]; });
        return true;
    }
};

/* From one of a warp's tiles to its next, in slots. */
DEVICE int tile_stride()
{
    return WARPS * gridDim.x * TILE;
}

/* The first slot of this warp's first tile. */
DEVICE int first_slot(const AttentionStep &step, int position)
{
    int oldest = step.window ? max(0, position + 1 - step.window) : 0;
    return oldest + int(threadIdx.x / WARP_SIZE * gridDim.x + blockIdx.x) * TILE;
}

/* The registers hold only one tile, so the next one is on its way to L2 meanwhile. */
template <class T, int SIZE>
DEVICE void prefetch_tile(const Heads<T, SIZE> &heads, int first, int position)
{
    int lane = threadIdx.x % WARP_SIZE;
    if (lane < 2 && first < position)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(
                         (lane ? heads.values : heads.keys) + int64_t{first} * SIZE),
                     "r"(min(TILE, position - first) * SIZE * ELEMENT_BYTES));
}
#endif

template <class T, int SIZE>
static __global__ void __launch_bounds__(THREADS, 2)
    decode_attention(const __grid_constant__ AttentionStep step)
{
#if HOPPER
    __shared__ __align__(CHUNK_BYTES) T new_token[NEW_ROWS][SIZE];
    __shared__ WarpResult<SIZE> results[WARPS];
    __shared__ Inbox inbox;
    const Heads<T, SIZE> heads(step);
    const int head = threadIdx.x * 4 / SIZE, channel = threadIdx.x * 4 % SIZE;
    auto *y = reinterpret_cast<uint2 *>(
        static_cast<T *>(step.y) +
        (int64_t{heads.sequence} * step.heads + heads.first + head) * SIZE + channel);

    /* The position may be stale yet, which would only make the hint useless. */
    int position = min(max(__ldcv(step.positions + heads.sequence), 0), step.slots);
    prefetch_tile(heads, first_slot(step, position), position);
    if (gridDim.x > 1)
        inbox.open(heads.count * SIZE / 4);
    wait_for_previous_kernel();
    let_next_kernel_start();
    /* A position outside the cache stores nothing, and gives NaN. */
    position = __ldcv(step.positions + heads.sequence);
    const bool is_valid =
        position >= 0 && position < step.slots && (!step.rotary_size || position < step.table_rows);
    position = is_valid ? position : 0;
    int first = first_slot(step, position);
    Tile<T, SIZE> tile(heads, first, position);
    take_new_token(step, heads, position, is_valid, new_token);
    __syncthreads();

    WarpAttention<T, SIZE> attention;
    while (first <= position) {
        prefetch_tile(heads, first + tile_stride(), position);
        if (position - first < TILE)
            tile.take_token(position - first, new_token[NEW_KEY], new_token[NEW_VALUE]);
        float scores[4];
        attention.score(step, new_token[FIRST_QUERY + quad_index()], tile, position + 1 - first,
                        scores);
        attention.add(tile, scores);
        first += tile_stride();
        if (first <= position)
            tile = Tile<T, SIZE>(heads, first, position);
    }
    results[threadIdx.x / WARP_SIZE].store(attention, heads.count);
    __syncthreads();

    if (head >= heads.count)
        return;
    Share share = merge<WARPS>(WARPS, [&](int i) { return results[i].share(head, channel); });
    if (gridDim.x > 1 && !inbox.exchange(share))
        return;
    float factor = is_valid ? __fdividef(1, share.total) : NAN;
    *y = {floats_to_pair<T>(share.sums.x * factor, share.sums.y * factor),
          floats_to_pair<T>(share.sums.z * factor, share.sums.w * factor)};
#endif
}

static int64_t clusters_per_sequence(const AttentionStep &step)
{
    return step.kv_heads * divide_up(step.heads / step.kv_heads, BLOCK_HEADS);
}

bool cuda_takes_attention(const AttentionStep *step, Gpu gpu)
{
    constexpr int LARGEST_GRID = 65535; /* along y and z */
    auto addresses = (uintptr_t)step->keys | (uintptr_t)step->values | (uintptr_t)step->y;
    return gpu.is_hopper && has_decode_kernel(step->head_size) && addresses % CHUNK_BYTES == 0 &&
           step->batch <= LARGEST_GRID && clusters_per_sequence(*step) <= LARGEST_GRID;
}

template <class T> static auto kernel_for(int head_size)
{
    return head_size == 64 ? decode_attention<T, 64> : decode_attention<T, 128>;
}

/* The splits follow from the batch alone: a captured graph must serve every length. */
const char *cuda_launch_attention(const AttentionStep *step, Gpu gpu, void *stream)
{
    int64_t clusters = clusters_per_sequence(*step);
    int splits = 1;
    while (splits < MAX_SPLITS && 2 * splits * clusters * step->batch <= gpu.sm_count)
        splits *= 2;
    Grid grid = {dim3(splits, clusters, step->batch), THREADS};
    grid.cluster_size = splits;
    grid.overlaps = true;
    /* Larger clusters would not all find room. A small grid leaves it to the next kernel. */
    int64_t blocks = splits * clusters * step->batch;
    grid.is_alone = splits <= 2 && blocks <= gpu.sm_count && 2 * blocks > gpu.sm_count;
    return launch(step->dtype == F16 ? kernel_for<half>(step->head_size)
                                     : kernel_for<nv_bfloat16>(step->head_size),
                  *step, grid, gpu, stream);
}
