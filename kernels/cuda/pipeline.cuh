/* The main loop over K: a warp-specialized, multistage pipeline through shared memory. The block's
 * last warp is the producer, and copies operands into a ring of stages. The other warps are the
 * consumers, and multiply them, each at its own pace.
 *
 *   shared memory:  stage 0 | stage 1 | ... | the mbarriers of all stages
 *   a stage:        `panels_per_stage` panels of x, each tile_m x 64 | the weights for those */
#pragma once

#include "cuda/stage.cuh"

/* A block that has its SM to itself starts late, and a larger burst of loads than this many stages
 * would hold up the end of the kernel before it. */
constexpr int EARLY_STAGES = MIN_STAGES;
/* Starting the next kernel takes about as long as this many stages. */
constexpr int LAUNCH_LEAD = 4;

/* All threads of the block construct it, then either produce() or consume(), and then drain(). */
struct Pipeline {
    const KernelParams &params;
    const BlockTile &tile;
    const int warp = warp_uniform(threadIdx.x / WARP_SIZE);
    const int consumer_warps = blockDim.x / WARP_SIZE - 1;
    const uint32_t shared_base = warp_uniform(__cvta_generic_to_shared(shared));
    int stage_index = 0;
    int parity = 0; /* of the mbarriers' phase; it flips with each lap of the ring */

    DEVICE Pipeline(const KernelParams &params, const BlockTile &tile) : params(params), tile(tile)
    {
        if (threadIdx.x < params.plan.stages) {
            stage_at(threadIdx.x).full.init(Stage::PRODUCER_THREADS);
            stage_at(threadIdx.x).empty.init(WARP_SIZE * consumer_warps);
        }
#if HOPPER
        /* TMA must see the initialized mbarriers. Meanwhile the second warp prefetches. */
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        if (threadIdx.x == WARP_SIZE)
            asm volatile("prefetch.tensormap [%0];" ::"l"(&params.x.tensor_map));
#endif
        __syncthreads();
    }

    DEVICE bool is_consumer() const
    {
        return warp < consumer_warps;
    }

    DEVICE Stage stage_at(int index) const
    {
        uint32_t barriers = shared_base + params.footprint.shared_bytes - ALL_BARRIERS_BYTES +
                            STAGE_BARRIERS_BYTES * index;
        Stage stage;
        stage.address = shared_base + index * params.footprint.stage_bytes;
        stage.full.address = barriers;
        stage.empty.address = barriers + MBARRIER_BYTES;
        return stage;
    }

    DEVICE Stage next_stage()
    {
        Stage next = stage_at(stage_index);
        stage_index++;
        if (stage_index == params.plan.stages) {
            stage_index = 0;
            parity ^= 1;
        }
        return next;
    }

    /* Of the stage that starts at panel `first`. The slice's last stage may be short. */
    DEVICE int panel_count(int first) const
    {
        return min(params.plan.panels_per_stage, tile.end_panel - first);
    }

    /* The gate's kernel has waited for x before it let this one start, and the two run together. */
    DEVICE void wait_for_x() const
    {
        if (!params.has_gate_in_y)
            wait_for_previous_kernel();
    }

    /* `copy_weights(stage, offset, first, count)` issues the copies of the weights for `count`
     * panels from panel `first`, to `offset` in the stage. */
    template <class CopyWeights> DEVICE void produce(CopyWeights copy_weights)
    {
        if (!Stage::is_producer())
            return;
        const int per_stage = params.plan.panels_per_stage;
        const int x_bytes = params.footprint.x_panel_bytes;
        const int early_panels =
            (params.plan.is_alone ? EARLY_STAGES : params.plan.stages) * per_stage;
        const int prologue_end = min(tile.first_panel + early_panels, tile.end_panel);

        /* The prologue: constant weights fill stages while the kernel that makes x runs. */
        if (!params.gemm.is_weight_constant)
            wait_for_x();
        int filled = 0;
#pragma unroll 1
        for (int first = tile.first_panel; first < prologue_end; first += per_stage) {
            copy_weights(stage_at(filled), per_stage * x_bytes, first, panel_count(first));
            filled++;
        }
        wait_for_x();
        if (params.is_gate)
            let_next_kernel_start();

#pragma unroll 1
        for (int first = tile.first_panel; first < tile.end_panel; first += per_stage) {
            int previous_parity = parity ^ 1;
            Stage stage = next_stage();
            if (first >= prologue_end) {
                stage.empty.wait(previous_parity);
                copy_weights(stage, per_stage * x_bytes, first, panel_count(first));
            }
#pragma unroll 1
            for (int i = 0; i < panel_count(first); i++)
                stage.copy_box(i * x_bytes, params.x, tile.first_m, (first + i) * PANEL);
            stage.commit();
            if (first + LAUNCH_LEAD * per_stage >= tile.end_panel)
                let_next_kernel_start();
        }
    }

    /* `multiply(x, weights, index)` is called for each of the team's panels, with the shared
     * addresses of its x and of its stage's weights, and with its index in the stage.
     *
     * With RELEASE_LATE, `multiply` may return with a wgmma still reading the stage, so each stage
     * goes back to the producer only after the next one has been consumed. */
    template <bool RELEASE_LATE, class Multiply>
    DEVICE void consume(int team, int teams, Multiply multiply)
    {
        const int per_stage = params.plan.panels_per_stage;
        const int x_bytes = params.footprint.x_panel_bytes;

        wait_for_x();
        Mbarrier previous_empty = {};
#pragma unroll 1
        for (int first = tile.first_panel; first < tile.end_panel; first += per_stage) {
            int stage_parity = parity, count = panel_count(first);
            Stage stage = next_stage();
            stage.full.wait(stage_parity);
#pragma unroll 1
            for (int i = team; i < count; i += teams)
                multiply(stage.address + i * x_bytes, stage.address + per_stage * x_bytes, i);
            if constexpr (!RELEASE_LATE)
                stage.empty.arrive();
            else if (first > tile.first_panel)
                previous_empty.arrive();
            previous_empty = stage.empty;
        }
    }

    /* Returns when all warps are done with the stages, so that the epilogue may overwrite them. */
    DEVICE void drain() const
    {
        __syncwarp();
        __syncthreads();
        if (params.has_gate_in_y)
            wait_for_previous_kernel();
    }
};
