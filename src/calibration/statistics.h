/* What calibration measured of a model, and the file that holds it. docs/calibration.md spells out
 * the format. Users keep these files, so a different one needs a new STATISTICS_VERSION. */
#pragma once

#include "base/map.h"
#include "os/source.h"

enum { STATISTICS_VERSION = 1 };

/* The mean of x * transpose(x) over the inputs x of some MatMuls: GPTQ's Hessian. It stays in the
 * file, as the rows of its lower triangle. */
typedef struct Moments {
    int64_t size;
    uint64_t offset, checksum;
} Moments;

typedef struct WeightStatistics {
    const char *name;
    const Moments *moments; /* NULL for a table that is only looked up */
    /* How much the model's results suffer for each unit of the weight's squared relative error. */
    double sensitivity;
} WeightStatistics;

typedef struct Statistics {
    Arena *arena;
    Source file;
    uint64_t end; /* of the moments that have been written */
    uint64_t model_checksum;
    int64_t tokens; /* or other rows of input, that the model was run on */
    bool has_sensitivities;
    VEC(WeightStatistics *) weights;
    Map by_name;
} Statistics;

/* Writing: begin on an empty file, add in any order, and finish. What was added can be read. */
Statistics begin_statistics(Source file, uint64_t model_checksum, Arena *arena);
/* `matrix` is [size, size], and is left in no useful state. */
const Moments *add_moments(Statistics *statistics, float *matrix, int64_t size, Error *err);
WeightStatistics *add_weight_statistics(Statistics *statistics, const char *name,
                                        const Moments *moments);
MUST_CHECK bool finish_statistics(const Statistics *statistics, Error *err);

/* Reads the index. The caller closes the file. */
MUST_CHECK bool open_statistics(Source file, Arena *arena, Statistics *statistics, Error *err);

/* The lower triangle, for the caller to free; or NULL. */
float *read_moments(const Statistics *statistics, const Moments *moments, Error *err);

/* Where an element with column <= row lies in it. */
static inline size_t triangle_index(int64_t row, int64_t column)
{
    return (size_t)(row * (row + 1) / 2 + column);
}
