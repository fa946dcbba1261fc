/* Rows mostly follow each other in both models, so each is first tried against the successor of the
 * last one's counterpart. Only where that fails is there a search, and it widens step by step. */
#include "rounding/match.h"

#include "base/text.h"
#include "rounding/bounds.h"
#include "rounding/rows.h"
#include "weights/rearrange.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct Entry Entry;

/* A row of a matrix. A zeroed one is none. */
typedef struct Place {
    Entry *entry;
    int64_t row;
} Place;

/* A matrix of either model. */
struct Entry {
    StoredMatrix *matrix;
    int64_t rows, length;
    Place *counterparts; /* by row */
    Sums sums;           /* of a source's rows that have one */
    double largest;      /* magnitude; negative until it is needed */
    int64_t next;        /* the first row without a counterpart */
    Sketch head;         /* of row `head_row`, which is negative at first */
    int64_t head_row;
    Sketch *sketches; /* of all rows; NULL until they are needed */
};
typedef VEC(Entry) Entries;

typedef struct Matcher {
    Dtype precision;
    double slack;
    Entries *others;   /* those to search in */
    bool from_sources; /* the rows that are being looked for are the source model's */
    RowCache own_rows, other_rows, probed_row;
    float *scaled_rows[2];
    Arena arena;
    Error *err;
    bool has_failed;
} Matcher;

static const float *row_of(Matcher *matcher, RowCache *cache, Place place)
{
    const float *row = cached_row(cache, place.entry->matrix->unscaled, place.row,
                                  cache != &matcher->probed_row, matcher->err);
    matcher->has_failed |= !row;
    return row;
}

static double largest_in(Matcher *matcher, Entry *entry)
{
    RowCache cache = {0};
    for (int64_t row = entry->largest < 0 ? 0 : entry->rows; row < entry->rows; row++) {
        const float *x = row_of(matcher, &cache, (Place){.entry = entry, .row = row});
        for (int64_t i = 0; x && i < entry->length; i++)
            entry->largest = fmax(entry->largest, fabsf(x[i]));
    }
    row_cache_free(&cache);
    return entry->largest;
}

static Bounds bounds_for(Matcher *matcher, Entry *source, const Entry *rounded)
{
    const Grid *from = &source->matrix->grid, *to = &rounded->matrix->grid;
    Dtype precision = coarser_float(from->precision, to->precision);
    bool is_requantized = to->bits && !equals(from->name, to->name);
    return (Bounds){.grid = to,
                    .precision =
                        to->bits ? coarser_float(precision, matcher->precision) : precision,
                    .is_requantized = is_requantized,
                    .largest = is_requantized && !to->block ? largest_in(matcher, source) : 0,
                    .slack = matcher->slack};
}

/* A row as it was when it was rounded. */
static const float *rescaled(const float *row, const float *scales, int64_t length, float **room)
{
    *room = reallocate(*room, (size_t)length, sizeof **room);
    for (int64_t i = 0; i < length; i++)
        (*room)[i] = row[i] * scales[i];
    return *room;
}

static bool rows_match(Matcher *matcher, Place own, Place other, RowCache *cache, Sums *sums)
{
    const float *x = row_of(matcher, &matcher->own_rows, own), *y = row_of(matcher, cache, other);
    if (!x || !y)
        return false;
    bool is_source = matcher->from_sources;
    Bounds bounds = is_source ? bounds_for(matcher, own.entry, other.entry)
                              : bounds_for(matcher, other.entry, own.entry);
    const float *scales = (is_source ? other : own).entry->matrix->column_scales;
    int64_t length = own.entry->length;
    if (scales) {
        x = rescaled(x, scales, length, &matcher->scaled_rows[0]);
        y = rescaled(y, scales, length, &matcher->scaled_rows[1]);
    }
    return row_is_rounded(&bounds, is_source ? x : y, is_source ? y : x, length, sums);
}

static bool keeps_row_order(const Entry *entry)
{
    return entry->matrix->use != MATRIX_MULTIPLIED;
}

static bool are_comparable(const Entry *a, const Entry *b)
{
    return a->matrix->use == b->matrix->use && a->length == b->length &&
           (!keeps_row_order(a) || a->rows == b->rows);
}

/* ---- Searching ---- */

enum { SHORTLIST = 4 };

/* The rows that are nearest to one, by their sketches. */
typedef struct Search {
    Place wanted;
    Sketch sketch;
    int count;
    Place nearest[SHORTLIST];
    float distances[SHORTLIST];
} Search;

static void consider(Search *search, Place place, const Sketch *sketch)
{
    float distance = sketch_distance(&search->sketch, sketch);
    int at = search->count;
    if (at == SHORTLIST && distance >= search->distances[--at])
        return;
    search->count = at + 1;
    for (; at > 0 && distance < search->distances[at - 1]; at--) {
        search->nearest[at] = search->nearest[at - 1];
        search->distances[at] = search->distances[at - 1];
    }
    search->nearest[at] = place;
    search->distances[at] = distance;
}

/* The row at which a matrix would go on. */
static void consider_head(Matcher *matcher, Search *search, Entry *entry)
{
    int64_t row = keeps_row_order(entry) ? search->wanted.row : entry->next;
    if (row == entry->rows)
        return;
    if (entry->head_row != row) {
        entry->head = (Sketch){0};
        entry->head_row = row;
        matcher->has_failed |=
            !read_sketches(entry->matrix->unscaled, row, 1, &entry->head, matcher->err);
    }
    consider(search, (Place){.entry = entry, .row = row}, &entry->head);
}

static void consider_all_rows(Matcher *matcher, Search *search, Entry *entry)
{
    if (!entry->sketches) {
        entry->sketches = NEW(&matcher->arena, Sketch, (size_t)entry->rows);
        matcher->has_failed |=
            !read_sketches(entry->matrix->unscaled, 0, entry->rows, entry->sketches, matcher->err);
    }
    for (int64_t row = 0; row < entry->rows; row++)
        consider(search, (Place){.entry = entry, .row = row}, &entry->sketches[row]);
}

static bool is_taken(Place place)
{
    return place.entry->counterparts[place.row].entry != NULL;
}

/* Between two rows that would both do. Errors say nothing if the formats differ, as for equal
 * weights of which one was left in float; then the order of the graph decides. */
static bool is_better(Place place, double errors, Place best, double best_errors)
{
    if (is_taken(place) != is_taken(best))
        return !is_taken(place);
    if (!equals(place.entry->matrix->grid.name, best.entry->matrix->grid.name))
        return place.entry < best.entry;
    return errors < best_errors;
}

/* Tries the shortlist in full, and empties it. */
static Place best_of(Matcher *matcher, Search *search, Sums *best_sums)
{
    Place best = {0};
    for (int i = 0; i < search->count; i++) {
        Place place = search->nearest[i];
        Sums sums;
        if (rows_match(matcher, search->wanted, place, &matcher->probed_row, &sums) &&
            (!best.entry || is_better(place, sums.errors, best, best_sums->errors))) {
            best = place;
            *best_sums = sums;
        }
    }
    search->count = 0;
    return best;
}

/* `likely` is the matrix of the last counterpart, or NULL. */
static Place search_row(Matcher *matcher, Place wanted, Entry *likely, Sums *sums)
{
    const float *row = row_of(matcher, &matcher->own_rows, wanted);
    if (!row)
        return (Place){0};
    Search search = {.wanted = wanted, .sketch = sketch_of(row, wanted.entry->length)};
    EACH (entry, *matcher->others)
        if (are_comparable(wanted.entry, entry))
            consider_head(matcher, &search, entry);
    Place found = best_of(matcher, &search, sums);
    if (found.entry || keeps_row_order(wanted.entry))
        return found;
    if (likely)
        consider_all_rows(matcher, &search, likely);
    found = best_of(matcher, &search, sums);
    if (found.entry)
        return found;
    EACH (entry, *matcher->others)
        if (are_comparable(wanted.entry, entry))
            consider_all_rows(matcher, &search, entry);
    return best_of(matcher, &search, sums);
}

/* ---- Pairing ---- */

static void link_row(Place from, Place to, Sums sums)
{
    Entry *entry = from.entry;
    if (is_taken(from))
        return;
    entry->counterparts[from.row] = to;
    add_sums(&entry->sums, sums);
    while (entry->next < entry->rows && entry->counterparts[entry->next].entry)
        entry->next++;
}

static bool is_power_of_two(int64_t number)
{
    return (number & (number - 1)) == 0;
}

/* Finds counterparts for the rows that have none yet. Searches thin out while they keep failing. */
static void pair_rows(Matcher *matcher, Entry *entry)
{
    Place last = {0};
    int64_t misses = 0, step = 1; /* which is 2 where gate and up have been interleaved */
    for (int64_t row = 0; row < entry->rows && !matcher->has_failed; row++) {
        Place own = {.entry = entry, .row = row};
        if (is_taken(own)) {
            last = entry->counterparts[row];
            continue;
        }
        last.row += step;
        Place found = last;
        Sums sums = {0};
        if (!last.entry || last.row >= last.entry->rows ||
            !rows_match(matcher, own, last, &matcher->other_rows, &sums)) {
            /* A table that has been found is not left for another. */
            bool may_search = is_power_of_two(misses) && !(last.entry && keeps_row_order(entry));
            found = may_search ? search_row(matcher, own, last.entry, &sums) : (Place){0};
        }
        misses = found.entry ? 0 : misses + 1;
        if (found.entry) {
            link_row(own, found, sums);
            link_row(found, own, sums);
            step = found.entry == last.entry && found.row == last.row - step + 2 &&
                           !keeps_row_order(entry)
                       ? 2
                       : 1;
            last = found;
        }
    }
}

static Entries entries_of(StoredMatrices matrices, Arena *arena)
{
    Entries entries = {0};
    EACH (matrix, matrices) {
        const int64_t *dims = (*matrix)->unscaled->dims;
        PUSH(arena, &entries,
             (Entry){.matrix = *matrix,
                     .rows = dims[0],
                     .length = dims[1],
                     .counterparts = NEW(arena, Place, (size_t)dims[0]),
                     .largest = -1,
                     .head_row = -1});
    }
    return entries;
}

/* ---- Results ---- */

static void add_counterpart(WeightMatch *match, StoredMatrix *matrix, Arena *arena)
{
    EACH (known, match->counterparts)
        if (*known == matrix)
            return;
    PUSH(arena, &match->counterparts, matrix);
}

static WeightMatch match_of(Entry *source, Arena *arena)
{
    Sums sums = source->sums;
    WeightMatch match = {.source = source->matrix,
                         .error = sums.xx > 0 ? sqrt(sums.errors / sums.xx) : 0};
    Tensors runs = {0};
    bool is_quantized = false;
    for (int64_t row = 0, count = 1; row < source->rows; row += count, count = 1) {
        const Place *places = source->counterparts + row;
        while (row + count < source->rows && places[count].entry == places->entry &&
               (!places->entry || places[count].row == places->row + count))
            count++;
        Place first = places->entry ? *places : (Place){.entry = source, .row = row};
        PUSH(arena, &runs, tensor_rows(arena, first.entry->matrix->unscaled, first.row, count));
        if (places->entry) {
            add_counterpart(&match, first.entry->matrix, arena);
            is_quantized |= first.entry->matrix->grid.bits != 0;
        }
    }
    if (is_quantized)
        match.quantized = runs.count == 1 ? runs.at[0] : tensor_concat(arena, runs, 0);
    return match;
}

static void check_source(Matcher *matcher, Entry *source, WeightMatches *matches, Arena *arena)
{
    Entry *rounded = NULL;
    for (int64_t row = 0; !rounded && row < source->rows; row++)
        rounded = source->counterparts[row].entry;
    if (!rounded)
        return;
    Bounds bounds = bounds_for(matcher, source, rounded);
    WeightFault fault = {.matrix = rounded->matrix};
    matcher->has_failed |= !check_sums(&bounds, source->sums, source->matrix->unscaled, arena,
                                       &fault.reason, matcher->err);
    if (fault.reason)
        PUSH(arena, &matches->faults, fault);
}

/* Any other table may be made of vectors, such as the experts' biases, and those may be zeros. */
static bool may_come_from_a_matrix(const Matcher *matcher, const Entry *rounded)
{
    EACH (source, *matcher->others)
        if (are_comparable(source, rounded))
            return true;
    return !keeps_row_order(rounded);
}

static void check_rounded(Matcher *matcher, Entry *rounded, WeightMatches *matches, Arena *arena)
{
    /* A run uses every row of a MatMul's weight, and few of a table's. */
    enum { SHARE_OF_MATMUL = 8, SHARE_OF_TABLE = 2 };
    int64_t unexplained = 0;
    for (int64_t row = 0; row < rounded->rows; row++)
        if (!rounded->counterparts[row].entry)
            unexplained++;
    int64_t few = rounded->rows / (keeps_row_order(rounded) ? SHARE_OF_TABLE : SHARE_OF_MATMUL);
    bool is_wiped = unexplained && largest_in(matcher, rounded) == 0 &&
                    may_come_from_a_matrix(matcher, rounded);
    if (!unexplained || (!rounded->matrix->grid.bits && unexplained > few && !is_wiped))
        return;
    WeightFault fault = {.matrix = rounded->matrix, .is_unrelated = unexplained == rounded->rows};
    if (is_wiped)
        fault.reason = "it is all zeros";
    else if (fault.is_unrelated)
        fault.reason = "no weight of the other model rounds to it";
    else if (unexplained == 1)
        fault.reason = arena_printf(arena, "row %" PRId64 " is off by more than rounding explains",
                                    rounded->next);
    else
        fault.reason = arena_printf(arena,
                                    "%" PRId64 " of %" PRId64 " rows, from row %" PRId64
                                    " on, are off by more than rounding explains",
                                    unexplained, rounded->rows, rounded->next);
    PUSH(arena, &matches->faults, fault);
}

bool match_weights(StoredMatrices sources, StoredMatrices rounded, Dtype precision, double slack,
                   Arena *arena, WeightMatches *matches, Error *err)
{
    Matcher matcher = {.precision = precision, .slack = slack, .from_sources = true, .err = err};
    Entries before = entries_of(sources, &matcher.arena),
            after = entries_of(rounded, &matcher.arena);
    matcher.others = &after;
    EACH (entry, before)
        pair_rows(&matcher, entry);
    /* A source's row may have been copied to several places. */
    matcher.others = &before;
    matcher.from_sources = false;
    EACH (entry, after)
        pair_rows(&matcher, entry);

    *matches = (WeightMatches){0};
    EACH (entry, before) {
        PUSH(arena, &matches->matches, match_of(entry, arena));
        check_source(&matcher, entry, matches, arena);
    }
    EACH (entry, after)
        check_rounded(&matcher, entry, matches, arena);
    row_cache_free(&matcher.own_rows);
    row_cache_free(&matcher.other_rows);
    row_cache_free(&matcher.probed_row);
    free(matcher.scaled_rows[0]);
    free(matcher.scaled_rows[1]);
    arena_free(&matcher.arena);
    return !matcher.has_failed;
}

Dtype coarsest_constant(const Model *model)
{
    Dtype coarsest = F32;
    EACH_GRAPH (graph, model)
        EACH_NODE (node, graph)
            for (int i = 0; i < node->input_count; i++)
                if (input(node, i) && input(node, i)->tensor)
                    coarsest = coarser_float(coarsest, input(node, i)->tensor->dtype);
    return coarsest;
}

Dtype coarsest_float(const Model *model)
{
    Dtype coarsest = F32;
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            if (output(node, 0))
                coarsest = coarser_float(coarsest, output(node, 0)->type.dtype);
            /* Weights may be stored in a type that nothing computes in. */
            if (input(node, 0) && node->op == OP_Cast)
                coarsest = coarser_float(coarsest, input(node, 0)->type.dtype);
        }
    }
    return coarsest;
}
