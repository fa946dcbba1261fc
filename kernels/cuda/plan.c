#include "cuda/plan.h"

#include "base/arena.h"

#include <math.h>

/* The vector engine starts sooner than the matrix unit, and then takes twice the instructions. */
enum { LARGEST_FOR_VECTORS = 1 << 20 };

static int64_t round_up(int64_t size, int64_t unit)
{
    return divide_up(size, unit) * unit;
}

Footprint footprint_of(const Product *product, Plan plan, Chip chip)
{
    Footprint is = {.row_tiles = divide_up(product->m, plan.rows),
                    .output_tiles = divide_up(product->n, plan.outputs)};
    int weight_bytes = product->format ? plan.outputs / STRIP * strips_of(product).size
                                       : plan.outputs * TERMS * ROW_BYTES;
    is.threads = THREADS_FOR((product->format ? plan.outputs : plan.rows) / PANEL);
    is.x_bytes = MAX(plan.rows * ROW_BYTES, SWIZZLE_BYTES);
    is.stage_bytes =
        (int)round_up((int64_t)plan.depth * (is.x_bytes + weight_bytes), SWIZZLE_BYTES);
    int sums_bytes = MAX(plan.rows, 8) * (plan.outputs + SUMS_PADDING) * 4;
    is.shared_bytes = MAX(plan.stages * is.stage_bytes, sums_bytes) + BARRIER_BYTES;
    if (product->k % TERM_ALIGNMENT || (uintptr_t)product->x % 16)
        is.x_scratch = product->m * term_pitch(product->k) * 2;
    if (plan.splits > 1 && !chip.is_hopper)
        is.parts_scratch = (int64_t)plan.splits * product->m * product->n * 4;
    return is;
}

/* Microseconds on an H100, fitted to what bench/plans.py measures. A column is one of the matrix
 * unit's second operand: a row of x for a quantized weight, and a term of an output for a router.
 */
static const struct {
    double group_panel, group_column; /* of a multiprocessor's time */
    double panel, column;             /* of a block's, when nothing else runs */
    double result, shared_result;     /* for each element of a tile */
    double wave, split;
    double no_overlap; /* when the next kernel finds no room to start beside this one */
} COST = {0.1, 3.6e-4, 0.15, 8.6e-4, 9.2e-5, 1.7e-4, 1.1, 0.09, 1.8};

/* Clusters of more than two must fit into a group of multiprocessors, which leaves some idle. */
static const double CLUSTERED_SHARE = 0.86;

static double estimate(const Product *product, Plan plan, Chip chip)
{
    Footprint is = footprint_of(product, plan, chip);
    int columns = product->format ? plan.rows : TERMS * plan.outputs, groups = is.threads / 128;
    double registers = 56 + 0.45 * columns + (product->format ? 0 : 0.5 * plan.outputs);
    int64_t room = MAX(1, MIN((chip.shared_bytes + 1024) / (is.shared_bytes + 1024),
                              (int)(65536 / (is.threads * registers))));
    double share = chip.is_hopper && plan.splits > 2 ? CLUSTERED_SHARE : 1;
    int64_t blocks = divide_up(is.row_tiles * is.output_tiles * plan.splits,
                               MAX(1, (int)(chip.multiprocessors * share)));
    double panels = (double)divide_up(divide_up(product->k, PANEL), plan.splits);

    double busy =
        (double)blocks * (panels * groups * (COST.group_panel + COST.group_column * columns) +
                          MIN(plan.rows, product->m) * plan.outputs *
                              (COST.result + COST.shared_result * (plan.splits > 1)));
    double waiting =
        (double)divide_up(blocks, room) *
        (panels * (COST.panel + COST.column * columns) + COST.wave + COST.split * plan.splits);
    return hypot(busy, waiting + COST.no_overlap * (2 * blocks > room));
}

/* Narrow tiles spend little time on a panel, so they take several between barriers. */
static bool fit_ring(const Product *product, Plan *plan, Chip chip)
{
    plan->depth = !product->format ? 1 : plan->rows <= 32 ? 4 : 2;
    plan->stages = !product->format && plan->outputs == 16 ? MOST_STAGES : plan->depth == 4 ? 3 : 4;
    while (footprint_of(product, *plan, chip).shared_bytes > chip.shared_bytes) {
        if (plan->depth > 1)
            plan->depth /= 2, plan->stages += 2;
        else if (--plan->stages < FEWEST_STAGES)
            return false;
    }
    return true;
}

typedef struct Choice {
    Plan plan;
    double time;
} Choice;

static void try_tile(const Product *product, int rows, int outputs, Chip chip, Choice *best)
{
    Plan plan = {.rows = rows, .outputs = outputs, .overlaps = true};
    if (!fit_ring(product, &plan, chip))
        return;
    int64_t most = MIN(MOST_SPLITS, divide_up(product->k, PANEL));
    for (plan.splits = 1; plan.splits <= most; plan.splits += plan.splits < 4 ? 1 : 2) {
        double time = estimate(product, plan, chip);
        if (time < best->time)
            *best = (Choice){.plan = plan, .time = time};
    }
}

Plan plan_product(const Product *product, Chip chip)
{
    Choice best = {.time = INFINITY};
    if (!product->format) {
        for (int rows = PANEL; rows <= PANEL * (product->m > PANEL ? MOST_ROUTER_GROUPS : 1);
             rows += PANEL)
            for (int outputs = 16; outputs <= PANEL; outputs *= 2)
                try_tile(product, rows, outputs, chip, &best);
        return best.plan;
    }
    int tallest = 8;
    while (tallest < MIN(product->m, 128))
        tallest *= 2;
    for (int rows = tallest > 32 ? tallest / 2 : tallest; rows <= tallest; rows *= 2)
        for (int groups = 1; groups <= MOST_GROUPS(rows); groups++)
            try_tile(product, rows, groups * PANEL, chip, &best);
    if (product->m == 1 && (int64_t)product->n * product->k <= LARGEST_FOR_VECTORS)
        best.plan.rows = 1;
    return best.plan;
}
