/* Three ways for a warp to accumulate  acc[16, n] += A[16, 32] @ B[n, 32]^T:
 *
 *   SimtMma        FMAs on the CUDA cores, for n = 1
 *   WarpMma        mma.sync on the tensor cores
 *   WarpgroupMma   wgmma on the tensor cores; the same as WarpMma on other GPUs than Hopper
 *
 * A is in registers. B is one half, along K, of a swizzled n x 64 panel in shared memory. All three
 * use the fragment layout of mma.m16n8k16, in which lane 4g + t holds:
 *
 *   a[step][p]     row g + 8 (p % 2), columns 16 step + 8 (p / 2) + 2t and the next
 *   acc[4j + i]    row g + 8 (i / 2), column 8j + 2t + i % 2
 *
 * and all have wgmma's asynchronous interface. Calls of `accumulate` go between `begin_batch` and
 * `commit_batch`. Their A fragments may be overwritten once the following batch is committed too,
 * and the accumulators may be read after `wait`. */
#pragma once

#include "cuda/device.cuh"

constexpr int MMA_M = 16, MMA_N = 8;
constexpr int MMA_ACCUMULATORS = MMA_M * MMA_N / WARP_SIZE; /* of each thread */
constexpr int QUAD = 4;                                     /* the lanes that share a `g` */

/* A fragment covers half of a panel's K. */
constexpr int K_HALVES = 2, STEPS_PER_HALF = K_STEPS / K_HALVES;
constexpr int CHUNKS_PER_HALF = CHUNKS_PER_ROW / K_HALVES,
              CHUNKS_PER_STEP = CHUNKS_PER_ROW / K_STEPS;

using FragmentA = uint32_t[STEPS_PER_HALF][PAIRS_PER_STEP];

/* The g and the t of the layout above. */
DEVICE unsigned quad_index()
{
    return threadIdx.x / QUAD % (WARP_SIZE / QUAD);
}

DEVICE unsigned lane_in_quad()
{
    return threadIdx.x % QUAD;
}

/* Loads four 8 x 8 matrices. Lane 8i + r gives the address of row r of matrix i. */
DEVICE void ldmatrix_x4(uint32_t (&registers)[4], uint32_t address)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(registers[0]), "=r"(registers[1]), "=r"(registers[2]), "=r"(registers[3])
                 : "r"(address)
                 : "memory");
}

struct SynchronousMma {
    DEVICE static void begin_batch()
    {
    }
    DEVICE static void commit_batch()
    {
    }
    template <int COUNT> DEVICE static void wait(float (&)[COUNT])
    {
    }
};

struct SimtMma : SynchronousMma {
    const int offset_in_chunk = keep_in_register(lane_in_quad() * int{sizeof(uint32_t)});

    /* Until `wait`, acc[0] and acc[1] are the thread's partial sums of row g, and acc[2] and acc[3]
     * those of row g + 8. */
    template <class T>
    DEVICE void accumulate(float (&acc)[MMA_ACCUMULATORS], const FragmentA &a, int b,
                           int k_half) const
    {
        UNROLLED
        for (int i = 0; i < STEPS_PER_HALF * PAIRS_PER_STEP; i++) {
            /* The swizzle leaves row 0 as it is. */
            int chunk = CHUNKS_PER_HALF * k_half + i / 2;
            float2 b_pair =
                pair_to_floats<T>(load_shared<uint32_t>(b + chunk * CHUNK_BYTES + offset_in_chunk));
            float2 a_pair = pair_to_floats<T>(a[i / PAIRS_PER_STEP][i % PAIRS_PER_STEP]);
            int first = i % 2 * 2;
            acc[first] = fmaf(a_pair.x, b_pair.x, acc[first]);
            acc[first + 1] = fmaf(a_pair.y, b_pair.y, acc[first + 1]);
        }
    }

    /* Reduces the partial sums over the quad into column 0. The other columns mean nothing. */
    DEVICE static void wait(float (&acc)[MMA_ACCUMULATORS])
    {
        UNROLLED
        for (int i = 0; i < MMA_ACCUMULATORS; i += 2) {
            acc[i] += acc[i + 1];
            acc[i] += __shfl_xor_sync(ALL_LANES, acc[i], 1);
            acc[i] += __shfl_xor_sync(ALL_LANES, acc[i], 2);
        }
    }
};

/* The asm operands for four accumulators, from acc[i]. */
#define ACC4(i) "+f"(acc[i]), "+f"(acc[i + 1]), "+f"(acc[i + 2]), "+f"(acc[i + 3])

/* An instruction with f32 accumulators and inputs of type T, whose names go between the strings. */
#define TYPED_ASM(before, after, ...)                                                              \
    if constexpr (is_f16<T>)                                                                       \
        asm volatile(before ".f32.f16.f16" after : __VA_ARGS__);                                   \
    else                                                                                           \
        asm volatile(before ".f32.bf16.bf16" after : __VA_ARGS__)

struct WarpMma : SynchronousMma {
    const int ldmatrix_offsets[K_HALVES];

    /* The four matrices are the four chunks of eight rows of B in one half of K. */
    DEVICE static int ldmatrix_chunk(int k_half)
    {
        return threadIdx.x / MMA_N % CHUNKS_PER_HALF + k_half * CHUNKS_PER_HALF;
    }

    DEVICE WarpMma()
        : ldmatrix_offsets{keep_in_register(swizzled(threadIdx.x % MMA_N, ldmatrix_chunk(0))),
                           keep_in_register(swizzled(threadIdx.x % MMA_N, ldmatrix_chunk(1)))}
    {
    }

    /* For a B that is not swizzled, and has up to eight rows. Its last row stands in for the rest.
     */
    DEVICE WarpMma(int pitch, int rows)
        : ldmatrix_offsets{keep_in_register(min(int(threadIdx.x % MMA_N), rows - 1) * pitch +
                                            ldmatrix_chunk(0) * CHUNK_BYTES),
                           ldmatrix_offsets[0] + CHUNKS_PER_HALF * CHUNK_BYTES}
    {
    }

    template <class T> DEVICE static void mma(float *acc, const uint32_t *a, const uint32_t *b)
    {
        TYPED_ASM("mma.sync.aligned.m16n8k16.row.col",
                  ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};", ACC4(0)
                  : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    }

    template <class T, int COUNT>
    DEVICE void accumulate(float (&acc)[COUNT], const FragmentA &a, int b, int k_half) const
    {
        UNROLLED
        for (int j = 0; j < COUNT / MMA_ACCUMULATORS; j++) {
            uint32_t b_fragment[CHUNKS_PER_HALF];
            ldmatrix_x4(b_fragment, b + ldmatrix_offsets[k_half] + j * MMA_N * ROW_BYTES);
            mma<T>(acc + MMA_ACCUMULATORS * j, a[0], b_fragment);
            mma<T>(acc + MMA_ACCUMULATORS * j, a[1], b_fragment + CHUNKS_PER_STEP);
        }
    }
};

#if HOPPER
/* A wgmma names each of its accumulators. A and B are the asm operands %0 to %4, so that the list
 * for one size is the start of the list for the next. */
#define ACC8(i) ACC4(i), ACC4(i + 4)
#define ACC16(i) ACC8(i), ACC8(i + 8)
#define ACC32(i) ACC16(i), ACC16(i + 16)
/* clang-format off */
#define REGS16 "%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20"
#define REGS24 REGS16 ",%21,%22,%23,%24,%25,%26,%27,%28"
#define REGS32 REGS24 ",%29,%30,%31,%32,%33,%34,%35,%36"
#define REGS48 REGS32 ",%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52"
#define REGS64 REGS48 ",%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66,%67,%68"
#define REGS80 REGS64 ",%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84"
#define REGS96 REGS80 ",%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100"
/* clang-format on */

/* The last four operands: add to the accumulators, negate neither A nor B, do not transpose B. */
#define WGMMA_FOR_N(n, registers, ...)                                                             \
    if constexpr (N == n) {                                                                        \
        TYPED_ASM("wgmma.mma_async.sync.aligned.m64n" #n "k16",                                    \
                  " {" registers "}, {%0, %1, %2, %3}, %4, 1, 1, 1, 0;", "+r"(a[0]), "+r"(a[1]),   \
                  "+r"(a[2]), "+r"(a[3]), "+l"(b_descriptor), __VA_ARGS__);                        \
    }

/* Four warps multiply together. The tensor cores read B straight from shared memory, while the
 * warps prepare the next A fragment. */
struct WarpgroupMma {
    template <class T, int N>
    DEVICE static void wgmma(float *acc, uint32_t *a, uint64_t b_descriptor)
    {
        WGMMA_FOR_N(32, REGS16, ACC16(0));
        WGMMA_FOR_N(48, REGS24, ACC16(0), ACC8(16));
        WGMMA_FOR_N(64, REGS32, ACC32(0));
        WGMMA_FOR_N(96, REGS48, ACC32(0), ACC16(32));
        WGMMA_FOR_N(128, REGS64, ACC32(0), ACC32(32));
        WGMMA_FOR_N(192, REGS96, ACC32(0), ACC32(32), ACC32(64));
    }

    template <class T, int COUNT>
    DEVICE static void accumulate(float (&acc)[COUNT], FragmentA &a, int b, int k_half)
    {
        /* B's matrix descriptor. Its address, and its stride from eight rows to the next eight,
         * count chunks of 16 bytes. */
        constexpr uint64_t SWIZZLE_128B = 1ULL << 62;
        constexpr uint64_t STRIDE = uint64_t{SWIZZLE_BYTES / CHUNK_BYTES} << 32;
        constexpr uint32_t ADDRESS_RANGE = 1 << 14;
        constexpr int N = COUNT / MMA_ACCUMULATORS * MMA_N;
        uint32_t first_chunk = uint32_t(b) / CHUNK_BYTES % ADDRESS_RANGE;
        UNROLLED
        for (int step = 0; step < STEPS_PER_HALF; step++) {
            uint32_t chunk = first_chunk + CHUNKS_PER_HALF * k_half + CHUNKS_PER_STEP * step;
            wgmma<T, N>(acc, a[step], SWIZZLE_128B | STRIDE | chunk);
        }
    }

    DEVICE static void begin_batch()
    {
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    }

    /* Leaves this batch running, and waits for the one before it. */
    DEVICE static void commit_batch()
    {
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::
                         : "memory");
    }

    template <int COUNT> DEVICE static void wait(float (&acc)[COUNT])
    {
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        /* Keeps the compiler from moving a read of an accumulator above the wait. */
        UNROLLED
        for (float &value : acc)
            asm volatile("" : "+f"(value)::"memory");
    }
};
#else
using WarpgroupMma = WarpMma;
#endif
