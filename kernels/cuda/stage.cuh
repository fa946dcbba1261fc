/* A buffer in shared memory, and the copies that fill it. On Hopper one thread asks the copy
 * engine; elsewhere all threads of a warp copy. */
#pragma once

#include "cuda/job.cuh"

/* Opens when enough threads have arrived and all bytes that it expects have landed, and then starts
 * over with the other parity. */
struct Barrier {
    uint32_t address;

    DEVICE void start(int threads) const
    {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(threads) : "memory");
    }

    DEVICE void arrive() const
    {
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
    }

    DEVICE void wait(int parity) const
    {
        for (uint32_t is_open = 0; !is_open;)
            asm volatile("{.reg .pred p;"
#if HOPPER
                         "mbarrier.try_wait.parity.shared.b64 p, [%1], %2;"
#else
                         "mbarrier.test_wait.parity.shared.b64 p, [%1], %2;"
#endif
                         "selp.u32 %0, 1, 0, p;}"
                         : "=r"(is_open)
                         : "r"(address), "r"(parity)
                         : "memory");
    }
};

struct Stage {
    uint32_t address;
    Barrier full, empty;

#if HOPPER
    static constexpr int LOADERS = 1;

    DEVICE static bool is_loader()
    {
        uint32_t elected;
        asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}"
                     : "=r"(elected));
        return elected;
    }

    DEVICE void expect(int bytes) const
    {
        asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(full.address), "r"(bytes)
                     : "memory");
    }

    DEVICE void load_bytes(int at, const char *from, int bytes) const
    {
        expect(bytes);
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], "
                     "[%1], %2, [%3];" ::"r"(address + at),
                     "l"(from), "r"(bytes), "r"(full.address)
                     : "memory");
    }

    /* 64 columns of a box of rows, swizzled. What lies outside the matrix reads as zero. */
    DEVICE void load_rows(int at, const Matrix &matrix, int row, int column) const
    {
        expect(matrix.box_rows * ROW_BYTES);
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3}], [%4];" ::"r"(address + at),
                     "l"(&matrix.map), "r"(column), "r"(row), "r"(full.address)
                     : "memory");
    }

    DEVICE void close() const
    {
        full.arrive();
    }
#else
    static constexpr int LOADERS = 32;
    DEVICE static bool is_loader()
    {
        return true;
    }

    DEVICE void load_chunk(int at, const char *from, int bytes) const
    {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address + at), "l"(from),
                     "r"(bytes)
                     : "memory");
    }

    DEVICE void load_bytes(int at, const char *from, int bytes) const
    {
#pragma unroll 1
        for (int i = threadIdx.x % 32 * 16; i < bytes; i += 32 * 16)
            load_chunk(at + i, from + i, 16);
    }

    DEVICE void load_rows(int at, const Matrix &matrix, int row, int column) const
    {
        int chunk = threadIdx.x % 8, first = column + chunk * 8;
        int width = min(max(matrix.columns - first, 0), 8) * 2;
#pragma unroll 1
        for (int i = threadIdx.x % 32 / 8; i < matrix.box_rows; i += 4) {
            int bytes = row + i < matrix.rows ? width : 0;
            int64_t place = bytes ? (row + i) * matrix.pitch + first * 2LL : 0;
            load_chunk(at + swizzled(i, chunk), matrix.data + place, bytes);
        }
    }

    DEVICE void close() const
    {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(full.address)
                     : "memory");
    }
#endif
};
