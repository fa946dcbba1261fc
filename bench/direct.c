/* What direct.py calls. */
#include "cuda/launch.h"

const char *direct_plan(Product *product, const char *format, Plan *plan, Footprint *footprint);
const char *direct_run(const Product *product, const Plan *plan, void *scratch, void *stream);

static Chip chip;

/* Sets the product's format, if it has one, and makes a plan unless one is given. */
const char *direct_plan(Product *product, const char *format, Plan *plan, Footprint *footprint)
{
    const char *error = cuda_chip(&chip);
    if (error)
        return error;
    product->format = format ? format_named(format) : NULL;
    if (!plan->rows)
        *plan = plan_product(product, chip);
    *footprint = footprint_of(product, *plan, chip);
    return footprint->shared_bytes > chip.shared_bytes ? "the plan needs too much shared memory"
                                                       : NULL;
}

const char *direct_run(const Product *product, const Plan *plan, void *scratch, void *stream)
{
    return cuda_multiply(product, *plan, chip, scratch, stream);
}
