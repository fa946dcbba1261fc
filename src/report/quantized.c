#include "report/quantized.h"

#include "base/text.h"
#include "quant/quantize.h"
#include "report/phrases.h"

#include <inttypes.h>
#include <math.h>

const char *describe_formats(const Ledger *ledger, Arena *arena)
{
    Strings parts = {0};
    EACH_FORMAT (format) {
        size_t count = 0;
        EACH (weight, ledger->quantized)
            if ((*weight)->encoding.format == format)
                count++;
        if (count == ledger->quantized.count)
            return format->name;
        if (count)
            PUSH(arena, &parts, arena_printf(arena, "%s (%zu)", format->name, count));
    }
    const char *last = parts.at[--parts.count];
    return arena_printf(arena, "%s and %s", join(arena, parts, ", "), last);
}

static const char *describe_role(const Quantized *weight, Arena *arena)
{
    if (!weight->role)
        return "";
    return weight->layer < 0 ? weight->role
                             : arena_printf(arena, "layer %d %s", weight->layer, weight->role);
}

Section describe_quantized(const Ledger *ledger, Arena *arena)
{
    Section section = {.title = "Quantized weights",
                       .headings = {"role", "name", "shape", "format", "block", "error"}};
    EACH (each, ledger->quantized) {
        const Quantized *weight = *each;
        const int64_t *dims = weight->weight->dims;
        double error = quantization_error(weight);
        PUSH(arena, &section.rows,
             (SectionRow){
                 .cells = {describe_role(weight, arena), weight->name,
                           arena_printf(arena, "%" PRId64 " x %" PRId64, dims[0], dims[1]),
                           weight->encoding.format->name,
                           arena_printf(arena, "%" PRId64, weight->encoding.block),
                           isnan(error) ? "" : arena_printf(arena, "%.2g%%", 100 * error)}});
    }
    return section;
}

void add_quantized(cJSON *document, const Ledger *ledger)
{
    cJSON *list = cJSON_AddArrayToObject(document, "quantized");
    EACH (each, ledger->quantized) {
        const Quantized *weight = *each;
        cJSON *item = add_item(list);
        add_text(item, "name", weight->name);
        add_text(item, "role", weight->role);
        cJSON_AddNumberToObject(item, "layer", weight->layer < 0 ? NAN : (double)weight->layer);
        add_text(item, "format", weight->encoding.format->name);
        cJSON_AddNumberToObject(item, "block_size", (double)weight->encoding.block);
        cJSON_AddBoolToObject(item, "zero_points", has_zero_points(weight->encoding));
        cJSON_AddNumberToObject(item, "error", quantization_error(weight));
    }
}
