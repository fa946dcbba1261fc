/* One stage of the pipeline: a buffer in shared memory, its two mbarriers, and the asynchronous
 * copies that fill it. On Hopper one elected thread issues TMA copies; elsewhere all threads of the
 * producer warp issue cp.async. */
#pragma once

#include "cuda/mbarrier.cuh"
#include "cuda/params.cuh"

/* Both variants have these, where `offset` is in bytes from the start of the stage:
 *
 *   is_producer()   whether this thread of the producer warp issues copies
 *   copy_bytes()    copies contiguous bytes, a multiple of 16, with a policy for L2
 *   copy_box()      copies the box at (row, column), swizzled, with zeros outside the matrix
 *   commit()        lets `full` complete once the copies issued so far have landed */
struct Stage {
    uint32_t address;
    Mbarrier full;  /* the consumers wait on it */
    Mbarrier empty; /* the producer waits on it before it refills the stage */

#if HOPPER
    static constexpr int PRODUCER_THREADS = 1;

    DEVICE static bool is_producer()
    {
        uint32_t elected;
        asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}"
                     : "=r"(elected));
        return elected;
    }

    DEVICE void expect_bytes(int bytes) const
    {
        asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(full.address), "r"(bytes)
                     : "memory");
    }

    DEVICE void copy_bytes(int offset, const char *source, int bytes, uint64_t policy) const
    {
        expect_bytes(bytes);
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(address + offset),
                     "l"(source), "r"(bytes), "r"(full.address), "l"(policy)
                     : "memory");
    }

    DEVICE void copy_box(int offset, const GlobalMatrix &matrix, int row, int column) const
    {
        expect_bytes(matrix.box_rows * ROW_BYTES);
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3}], [%4];" ::"r"(address + offset),
                     "l"(&matrix.tensor_map), "r"(column), "r"(row), "r"(full.address)
                     : "memory");
    }

    DEVICE void commit() const
    {
        full.arrive();
    }
#else
    static constexpr int PRODUCER_THREADS = WARP_SIZE;

    DEVICE static bool is_producer()
    {
        return true;
    }

    DEVICE void copy_bytes(int offset, const char *source, int bytes, uint64_t) const
    {
#pragma unroll 1
        for (int i = threadIdx.x % WARP_SIZE * CHUNK_BYTES; i < bytes; i += WARP_SIZE * CHUNK_BYTES)
            copy_chunk_async(address + offset + i, source + i, CHUNK_BYTES);
    }

    /* Each thread copies one chunk of every fourth row. */
    DEVICE void copy_box(int offset, const GlobalMatrix &matrix, int row, int column) const
    {
        constexpr int ROWS_AT_ONCE = WARP_SIZE / CHUNKS_PER_ROW;
        int chunk = threadIdx.x % CHUNKS_PER_ROW, first_column = column + chunk * CHUNK_ELEMENTS;
        int valid_bytes =
            min(max(matrix.columns - first_column, 0), CHUNK_ELEMENTS) * ELEMENT_BYTES;
#pragma unroll 1
        for (int i = threadIdx.x % WARP_SIZE / CHUNKS_PER_ROW; i < matrix.box_rows;
             i += ROWS_AT_ONCE) {
            int bytes = row + i < matrix.rows ? valid_bytes : 0;
            int64_t source =
                bytes ? (row + i) * matrix.pitch + int64_t{first_column} * ELEMENT_BYTES : 0;
            copy_chunk_async(address + offset + swizzled(i, chunk), matrix.data + source, bytes);
        }
    }

    DEVICE void commit() const
    {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(full.address)
                     : "memory");
    }
#endif
};
