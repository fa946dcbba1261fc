/* Three ways for a warp to add A[16, 32] @ B[N, 32]^T to its sums. A is in registers, and B is half
 * of a swizzled panel in shared memory. Thread 4g + t holds:
 *
 *   a[step][p]      row g + 8 (p % 2), columns 16 step + 8 (p / 2) + 2t and the next
 *   sums[4j + i]    row g + 8 (i / 2), column 8j + 2t + i % 2 */
#pragma once

#include "cuda/job.cuh"

#include <type_traits>

using Fragment = uint32_t[2][4];

template <class T> constexpr bool is_f16 = std::is_same_v<T, half>;
template <class T> using Pair = std::conditional_t<is_f16<T>, half2, nv_bfloat162>;

template <class To, class From> DEVICE To bits_as(From from)
{
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <class T> DEVICE float2 widen(uint32_t pair)
{
    if constexpr (is_f16<T>)
        return __half22float2(bits_as<half2>(pair));
    else
        return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
}

DEVICE void load_matrices(uint32_t (&registers)[4], uint32_t address)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(registers[0]), "=r"(registers[1]), "=r"(registers[2]), "=r"(registers[3])
                 : "r"(address)
                 : "memory");
}

/* `add` goes between `begin` and `end`. Its sums may be read after `settle`, and its fragment may
 * be changed after the next `end`. */
struct Synchronous {
    DEVICE static void begin()
    {
    }
    DEVICE static void end()
    {
    }
    template <int COUNT> DEVICE static void settle(float (&)[COUNT])
    {
    }
};

/* One row of B, on the ordinary arithmetic units. */
struct VectorEngine : Synchronous {
    const int place = pinned(threadIdx.x % 4 * 4);

    template <class T> DEVICE void add(float (&sums)[4], const Fragment &a, int b, int side) const
    {
        UNROLLED
        for (int i = 0; i < 8; i++) {
            int chunk = 4 * side + i / 2;
            float2 x = widen<T>(shared_at<uint32_t>(b + chunk * 16 + place));
            float2 w = widen<T>(a[i / 4][i % 4]);
            sums[i % 2 * 2] = fmaf(w.x, x.x, sums[i % 2 * 2]);
            sums[i % 2 * 2 + 1] = fmaf(w.y, x.y, sums[i % 2 * 2 + 1]);
        }
    }

    DEVICE static void settle(float (&sums)[4])
    {
        UNROLLED
        for (int i = 0; i < 4; i += 2) {
            sums[i] += sums[i + 1];
            sums[i] += __shfl_xor_sync(~0U, sums[i], 1);
            sums[i] += __shfl_xor_sync(~0U, sums[i], 2);
        }
    }
};

#define SUMS4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])

#define FOR_TYPE(before, after, ...)                                                               \
    if constexpr (is_f16<T>)                                                                       \
        asm volatile(before ".f32.f16.f16" after : __VA_ARGS__);                                   \
    else                                                                                           \
        asm volatile(before ".f32.bf16.bf16" after : __VA_ARGS__)

/* The matrix unit, a warp at a time. */
struct WarpEngine : Synchronous {
    const int places[2] = {pinned(swizzled(threadIdx.x % 8, threadIdx.x / 8 % 4)),
                           pinned(swizzled(threadIdx.x % 8, threadIdx.x / 8 % 4 + 4))};

    template <class T> DEVICE static void step(float *d, const uint32_t *a, const uint32_t *b)
    {
        FOR_TYPE("mma.sync.aligned.m16n8k16.row.col",
                 ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};", SUMS4(0)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    }

    template <class T, int COUNT>
    DEVICE void add(float (&sums)[COUNT], const Fragment &a, int b, int side) const
    {
        UNROLLED
        for (int j = 0; j < COUNT / 4; j++) {
            uint32_t rows[4];
            load_matrices(rows, b + places[side] + j * SWIZZLE_BYTES);
            step<T>(sums + 4 * j, a[0], rows);
            step<T>(sums + 4 * j, a[1], rows + 2);
        }
    }
};

#if HOPPER
/* The instruction names each of its sums. A and B come first, so that one list begins the next. */
#define SUMS8(i) SUMS4(i), SUMS4(i + 4)
#define SUMS16(i) SUMS8(i), SUMS8(i + 8)
#define SUMS32(i) SUMS16(i), SUMS16(i + 16)
/* clang-format off */
#define NAMES16 "%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20"
#define NAMES24 NAMES16 ",%21,%22,%23,%24,%25,%26,%27,%28"
#define NAMES32 NAMES24 ",%29,%30,%31,%32,%33,%34,%35,%36"
#define NAMES48 NAMES32 ",%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52"
#define NAMES64 NAMES48 ",%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66,%67,%68"
#define NAMES80 NAMES64 ",%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84"
#define NAMES96 NAMES80 ",%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98,%99,%100"
/* clang-format on */
#define GROUP_PRODUCT(n, names, ...)                                                               \
    if constexpr (N == n) {                                                                        \
        FOR_TYPE("wgmma.mma_async.sync.aligned.m64n" #n "k16",                                     \
                 " {" names "}, {%0, %1, %2, %3}, %4, 1, 1, 1, 0;", "+r"(a[0]), "+r"(a[1]),        \
                 "+r"(a[2]), "+r"(a[3]), "+l"(b), __VA_ARGS__);                                    \
    }

/* Four warps at a time, reading B where it lies, while they decode the next fragment. */
struct TileEngine {
    template <class T, int N> DEVICE static void step(float *d, uint32_t *a, uint64_t b)
    {
        GROUP_PRODUCT(32, NAMES16, SUMS16(0));
        GROUP_PRODUCT(48, NAMES24, SUMS16(0), SUMS8(16));
        GROUP_PRODUCT(64, NAMES32, SUMS32(0));
        GROUP_PRODUCT(96, NAMES48, SUMS32(0), SUMS16(32));
        GROUP_PRODUCT(128, NAMES64, SUMS32(0), SUMS32(32));
        GROUP_PRODUCT(192, NAMES96, SUMS32(0), SUMS32(32), SUMS32(64));
    }

    template <class T, int COUNT>
    DEVICE static void add(float (&sums)[COUNT], Fragment &a, int b, int side)
    {
        /* In units of 16 bytes: the address, and the distance between groups of eight rows. */
        constexpr uint64_t SWIZZLED = 1ULL << 62 | uint64_t{SWIZZLE_BYTES / 16} << 32;
        uint32_t address = uint32_t(b) / 16 % 0x4000;
        UNROLLED
        for (int i = 0; i < 2; i++)
            step<T, 2 * COUNT>(sums, a[i], SWIZZLED | (address + 4 * side + 2 * i));
    }

    DEVICE static void begin()
    {
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    }

    DEVICE static void end()
    {
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::
                         : "memory");
    }

    template <int COUNT> DEVICE static void settle(float (&sums)[COUNT])
    {
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        UNROLLED
        for (float &sum : sums)
            asm volatile("" : "+f"(sum)::"memory");
    }
};
#else
using TileEngine = WarpEngine;
#endif
