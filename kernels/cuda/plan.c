/* The planner tries each tile size and split-K factor, and keeps the one that a cost model expects
 * to be fastest. */
#include "cuda/plan.h"

#include "min_max.h"

#include <math.h>

/* At M = 1 the SIMT kernel starts sooner than the tensor core kernel, but then needs twice the
 * instructions. It wins up to this N * K. */
enum { MAX_SIMT_WEIGHTS = 1 << 20 };

/* Up to this tile_m, a panel takes so little time that barriers would dominate. */
enum { SMALL_TILE_M = 32 };

enum { REGISTERS_PER_SM = 65536 };

static int64_t round_up(int64_t size, int64_t unit)
{
    return divide_up(size, unit) * unit;
}

static int warpgroups_of(const Gemm *gemm, Plan plan)
{
    return (gemm->is_router ? plan.tile_m : plan.tile_n) / WARPGROUP_EXTENT * plan.teams;
}

static bool is_x_aligned(const Gemm *gemm)
{
    uintptr_t addresses = (uintptr_t)gemm->x | (uintptr_t)gemm->gain;
    return gemm->k % TERM_ALIGNMENT == 0 && addresses % CHUNK_BYTES == 0;
}

GemvLayout gemv_layout(const Gemm *gemm, Plan plan, Gpu gpu)
{
    enum { TMA_ALIGNMENT = 128 };
    GemvLayout layout = {
        .weights = gemm->gate_weight ? 2 : 1,
        .strip_rows = (int)divide_up(gemm->n, STRIP),
        .panels = (int)divide_up(gemm->k, PANEL),
        .pieces = (int)divide_up(gemm->k, (int64_t)GEMV_PIECE_STRIPS * PANEL),
        .piece_bytes = GEMV_PIECE_STRIPS * gemm_strip_layout(gemm).size,
    };
    int rows_of_block = (int)divide_up(layout.strip_rows, gpu.sm_count);
    layout.blocks = (int)divide_up(layout.strip_rows, rows_of_block);
    /* A round has at most one output for each thread. */
    int sums_per_row = gemm->m * layout.weights;
    layout.round_rows = MIN(rows_of_block, GEMV_THREADS / STRIP / sums_per_row);
    layout.stage_bytes = (int)round_up(layout.piece_bytes, TMA_ALIGNMENT);
    /* One chunk more puts the rows into different banks. */
    layout.x_pitch = layout.pieces * GEMV_PIECE_STRIPS * ROW_BYTES + CHUNK_BYTES;
    int sums_bytes = layout.round_rows * sums_per_row * GEMV_WARPS * STRIP * (int)sizeof(float);
    layout.x = GEMV_WARPS * plan.stages * layout.stage_bytes;
    layout.sums = layout.x + gemm->m * layout.x_pitch;
    layout.squares = layout.sums + MAX(sums_bytes, gemm->gain ? layout.x_pitch : 0);
    layout.barriers = layout.squares + gemm->m * GEMV_WARPS * (int)sizeof(float);
    layout.size = layout.barriers + GEMV_WARPS * MAX_STAGES * MBARRIER_BYTES;
    return layout;
}

Footprint plan_footprint(const Gemm *gemm, Plan plan, Gpu gpu)
{
    if (plan.is_gemv)
        return (Footprint){.threads = GEMV_THREADS,
                           .shared_bytes = gemv_layout(gemm, plan, gpu).size};
    int padded_tile_m = MAX(plan.tile_m, MIN_TILE_M);
    int x_panel_bytes = padded_tile_m * ROW_BYTES;
    int weight_panel_bytes = gemm->is_router ? plan.tile_n * ROUTER_TERMS * ROW_BYTES
                                             : (plan.pairs_gate ? 2 : 1) * plan.tile_n / STRIP *
                                                   gemm_strip_layout(gemm).size;
    int stage_bytes = (int)round_up(
        (int64_t)plan.panels_per_stage * (x_panel_bytes + weight_panel_bytes), SWIZZLE_BYTES);
    /* The epilogue reuses the memory of the stages. */
    int epilogue_bytes =
        plan.teams * padded_tile_m * (plan.tile_n + ACCUMULATOR_PADDING) * (int)sizeof(float);
    Footprint footprint = {
        .m_tiles = divide_up(gemm->m, plan.tile_m),
        .n_tiles = divide_up(gemm->n, plan.tile_n),
        .threads = BLOCK_THREADS(warpgroups_of(gemm, plan)),
        .x_panel_bytes = x_panel_bytes,
        .stage_bytes = stage_bytes,
        .shared_bytes = MAX(plan.stages * stage_bytes, epilogue_bytes) + ALL_BARRIERS_BYTES,
    };
    if (!is_x_aligned(gemm) || gemm->gain)
        footprint.x_scratch_bytes = gemm->m * padded_row_bytes(gemm->k);
    if (plan.splits > 1 && !gpu.is_hopper)
        footprint.partials_bytes = (int64_t)plan.splits * gemm->m * gemm->n * (int)sizeof(float);
    return footprint;
}

/* The cost model. Times are microseconds on an H100, fitted to what bench/plans.py measures. A
 * column is one of the mma's B operand. */

/* Throughput: how long each of these occupies an SM. */
static const struct {
    double panel, panel_column;    /* for each warpgroup */
    double element, split_element; /* of the tile, in the epilogue; with split-K both apply */
} THROUGHPUT = {.panel = 0.1, .panel_column = 3.6e-4, .element = 9.2e-5, .split_element = 1.7e-4};

/* Latency: how long each of these takes a block that has its SM to itself. */
static const struct {
    double panel, panel_column;
    double wave, split;
    double no_overlap; /* when the next kernel finds no room to start beside this one */
} LATENCY = {.panel = 0.15, .panel_column = 8.6e-4, .wave = 1.1, .split = 0.09, .no_overlap = 1.8};

/* The registers of a thread, approximately. */
static const struct {
    double base, column, router_output;
} REGISTERS = {.base = 56, .column = 0.45, .router_output = 0.5};

/* A cluster must fit into one GPC. With more than two blocks in each, only this share of the SMs
 * gets work. */
static const double CLUSTER_SM_SHARE = 0.86;

/* A second kernel must save more than the model's error: this share of the time may remain. */
static const double TAIL_MUST_REACH = 0.99;

static int usable_sms(Gpu gpu, int splits)
{
    return MAX(1, (int)(gpu.sm_count * (gpu.is_hopper && splits > 2 ? CLUSTER_SM_SHARE : 1)));
}

static int mma_columns(const Gemm *gemm, Plan plan)
{
    return gemm->is_router ? ROUTER_TERMS * plan.tile_n : plan.tile_m;
}

/* The occupancy: how many blocks an SM holds at once. */
static int64_t resident_blocks(const Gemm *gemm, Plan plan, Footprint footprint, Gpu gpu)
{
    double registers = REGISTERS.base + REGISTERS.column * mma_columns(gemm, plan);
    if (gemm->is_router)
        registers += REGISTERS.router_output * plan.tile_n;
    int by_registers = (int)(REGISTERS_PER_SM / (footprint.threads * registers));
    int by_shared_memory = (gpu.max_shared_bytes + RESERVED_SHARED_BYTES) /
                           (footprint.shared_bytes + RESERVED_SHARED_BYTES);
    return MAX(1, MIN(by_shared_memory, by_registers));
}

static double estimate_microseconds(const Gemm *gemm, Plan plan, Gpu gpu)
{
    Footprint footprint = plan_footprint(gemm, plan, gpu);
    int64_t blocks =
        footprint.m_tiles * footprint.n_tiles * plan.splits * (gemm->gate_weight ? 2 : 1);
    int64_t blocks_per_sm = divide_up(blocks, usable_sms(gpu, plan.splits));
    double panels = (double)divide_up(divide_up(gemm->k, PANEL), plan.splits);
    int columns = mma_columns(gemm, plan);

    double main_loop =
        panels * warpgroups_of(gemm, plan) * (THROUGHPUT.panel + THROUGHPUT.panel_column * columns);
    double per_element = THROUGHPUT.element;
    if (plan.splits > 1)
        per_element += THROUGHPUT.split_element;
    double epilogue = MIN(plan.tile_m, gemm->m) * plan.tile_n * per_element;
    double throughput_bound = (double)blocks_per_sm * (main_loop + epilogue);

    int64_t resident = resident_blocks(gemm, plan, footprint, gpu);
    double per_wave = panels * (LATENCY.panel + LATENCY.panel_column * columns) + LATENCY.wave +
                      LATENCY.split * plan.splits;
    double latency_bound = (double)divide_up(blocks_per_sm, resident) * per_wave;
    if (2 * blocks_per_sm > resident)
        latency_bound += LATENCY.no_overlap;

    /* A smooth maximum of the two. */
    return hypot(throughput_bound, latency_bound);
}

/* Sets the stages for the plan's tile. False if no pipeline fits into shared memory. */
static bool fit_pipeline(const Gemm *gemm, Plan *plan, Gpu gpu)
{
    if (gemm->is_router) {
        plan->panels_per_stage = 1;
        plan->stages = plan->tile_n == MIN_ROUTER_TILE_N ? MAX_STAGES : 4;
    } else if (plan->tile_m <= SMALL_TILE_M) {
        plan->panels_per_stage = 4;
        plan->stages = 3;
    } else {
        plan->panels_per_stage = 2;
        plan->stages = 4;
    }
    /* If that is too large, try more but shorter stages, and then fewer. */
    while (plan_footprint(gemm, *plan, gpu).shared_bytes > gpu.max_shared_bytes) {
        if (plan->panels_per_stage > 1) {
            plan->panels_per_stage /= 2;
            plan->stages += 2;
        } else if (plan->stages > MIN_STAGES) {
            plan->stages--;
        } else {
            return false;
        }
    }
    return true;
}

typedef struct Candidate {
    Plan plan;
    double microseconds;
} Candidate;

/* Replaces `best` if this tile is faster with some split-K factor. */
static void try_tile(const Gemm *gemm, int tile_m, int tile_n, Gpu gpu, Candidate *best)
{
    static const int split_factors[] = {1, 2, 3, 4, 6, MAX_SPLITS};
    Plan plan = {.tile_m = tile_m, .tile_n = tile_n, .teams = 1, .overlaps = true};
    if (!fit_pipeline(gemm, &plan, gpu))
        return;
    for (size_t i = 0; i < sizeof split_factors / sizeof *split_factors; i++) {
        plan.splits = split_factors[i];
        if (plan.splits > divide_up(gemm->k, PANEL))
            break;
        double microseconds = estimate_microseconds(gemm, plan, gpu);
        if (microseconds < best->microseconds)
            *best = (Candidate){.plan = plan, .microseconds = microseconds};
    }
}

static Plan plan_router(const Gemm *gemm, Gpu gpu)
{
    Candidate best = {.microseconds = INFINITY};
    int max_warpgroups = gemm->m > WARPGROUP_EXTENT ? MAX_ROUTER_WARPGROUPS : 1;
    for (int warpgroups = 1; warpgroups <= max_warpgroups; warpgroups++)
        for (int tile_n = MIN_ROUTER_TILE_N; tile_n <= MAX_ROUTER_TILE_N; tile_n *= 2)
            try_tile(gemm, warpgroups * WARPGROUP_EXTENT, tile_n, gpu, &best);
    return best.plan;
}

/* The smallest that covers M, or else the largest. */
static int covering_tile_m(int m)
{
    int tile_m = MIN_TILE_M;
    while (tile_m < MIN(m, MAX_TILE_M))
        tile_m *= 2;
    return tile_m;
}

/* Tries that tile_m, and unless it is small its half. */
static Candidate choose_tile(const Gemm *gemm, Gpu gpu)
{
    Candidate best = {.microseconds = INFINITY};
    int largest = covering_tile_m(gemm->m);
    int smallest = largest > SMALL_TILE_M ? largest / 2 : largest;
    for (int tile_m = smallest; tile_m <= largest; tile_m *= 2)
        for (int warpgroups = 1; warpgroups <= MAX_MATMUL_WARPGROUPS(tile_m); warpgroups++)
            try_tile(gemm, tile_m, warpgroups * WARPGROUP_EXTENT, gpu, &best);
    if (gemm->m == 1 && (int64_t)gemm->n * gemm->k <= MAX_SIMT_WEIGHTS)
        best.plan.tile_m = SIMT_TILE_M;
    return best;
}

/* A last wave of a few blocks takes as long as a full one. Its rows may do better in smaller tiles.
 * Only on Hopper does their plan need no memory for partial sums. */
static Plan plan_quantized_matmul(const Gemm *gemm, Gpu gpu)
{
    Candidate whole = choose_tile(gemm, gpu);
    Plan plan = whole.plan;
    plan.splits = 1;
    Footprint grid = plan_footprint(gemm, plan, gpu);
    int64_t in_full_waves = grid.m_tiles * grid.n_tiles / gpu.sm_count * gpu.sm_count;
    Gemm head = *gemm, tail = *gemm;
    head.m = (int)MIN(gemm->m, in_full_waves / grid.n_tiles * plan.tile_m);
    tail.m = plan.tail_rows = gemm->m - head.m;
    if (!gpu.is_hopper || head.m == 0 || tail.m == 0)
        return whole.plan;
    double microseconds =
        estimate_microseconds(&head, plan, gpu) + choose_tile(&tail, gpu).microseconds;
    return microseconds < TAIL_MUST_REACH * whole.microseconds ? plan : whole.plan;
}

/* ---- A decode step on Hopper ---- */

/* Kernels that overlap are placed wherever an SM has room, and the SM that gets two blocks of one
 * kernel holds up all others. So these plans have at most one block for each SM. */

enum { MOST_DECODE_ROWS = 64 };

static bool plan_gemv(const Gemm *gemm, Gpu gpu, Plan *plan)
{
    enum { DEEPEST_RING = 4 };
    if (gemm->m > MAX_GEMV_ROWS || !is_x_aligned(gemm) ||
        (int64_t)gemm->m * gemm->k * ELEMENT_BYTES > gpu.max_shared_bytes)
        return false;
    /* If it can, a block leaves room for one of the next kernel. */
    const int rooms[] = {over_half_of_shared_memory(gpu) - 2 * RESERVED_SHARED_BYTES,
                         gpu.max_shared_bytes};
    /* A kernel with a norm follows one that holds every SM, and gets the room beside that. */
    *plan = (Plan){.is_alone = !gemm->gain, .is_gemv = true, .overlaps = true};
    for (size_t i = 0; i < sizeof rooms / sizeof *rooms; i++)
        for (plan->stages = DEEPEST_RING; plan->stages >= MIN_STAGES; plan->stages--)
            if (gemv_layout(gemm, *plan, gpu).size <= rooms[i])
                return true;
    return false;
}

/* Microseconds, fitted to the time of whole layers. */
static const struct {
    double panel, split, large_cluster, staged_row;
} ONE_WAVE = {.panel = 0.085, .split = 0.6, .large_cluster = 0.1, .staged_row = 0.01};

/* A gate's blocks count too, whether they are paired with the others or a kernel beside them. */
static bool plan_one_wave(const Gemm *gemm, Gpu gpu, Plan *plan)
{
    Candidate best = {.microseconds = INFINITY};
    int64_t panels = divide_up(gemm->k, PANEL);
    for (int warpgroups = 1; warpgroups <= MAX_MATMUL_WARPGROUPS(gemm->m); warpgroups++) {
        for (int splits = 1; splits <= MIN(MAX_SPLITS, panels); splits++) {
            int tile_n = warpgroups * WARPGROUP_EXTENT;
            int64_t blocks = divide_up(gemm->n, tile_n) * splits * (gemm->gate_weight ? 2 : 1);
            double microseconds = warpgroups * (ONE_WAVE.panel * (double)divide_up(panels, splits) +
                                                ONE_WAVE.staged_row * gemm->m) +
                                  (splits > 1 ? ONE_WAVE.split : 0) +
                                  (splits > 2 ? ONE_WAVE.large_cluster * (splits - 2) : 0);
            if (blocks <= usable_sms(gpu, splits) && microseconds < best.microseconds)
                best = (Candidate){{.tile_n = tile_n, .splits = splits}, microseconds};
        }
    }
    bool is_narrow = best.plan.tile_n == WARPGROUP_EXTENT;
    *plan = best.plan;
    plan->tile_m = covering_tile_m(gemm->m);
    plan->teams = is_narrow ? 2 : 1;
    plan->panels_per_stage = 4;
    plan->stages = !is_narrow ? 3 : gemm->m <= SMALL_TILE_M ? 5 : 4;
    plan->is_alone = plan->overlaps = true;
    if (gemm->gate_weight && plan->splits == 1 && plan->tile_n % (2 * WARPGROUP_EXTENT) == 0) {
        plan->pairs_gate = true;
        plan->teams = 2;
        plan->tile_n = plan->tile_n / 2;
    }
    return best.plan.splits &&
           plan_footprint(gemm, *plan, gpu).shared_bytes <= gpu.max_shared_bytes;
}

Plan plan_gemm(const Gemm *gemm, Gpu gpu)
{
    Plan plan;
    if (gemm->is_router)
        return plan_router(gemm, gpu);
    if (gpu.is_hopper && gemm->m <= MOST_DECODE_ROWS &&
        (plan_gemv(gemm, gpu, &plan) || plan_one_wave(gemm, gpu, &plan)))
        return plan;
    return plan_quantized_matmul(gemm, gpu);
}
