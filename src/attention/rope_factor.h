/* RoPE's cosines or its sines, as a function of the call. Both the checks and the tables that
 * replace them come from running the graph's own computation, so no formula of RoPE or of its
 * scaled variants is built in. */
#pragma once

#include "attention/program.h"

enum {
    /* The most rows of a table that one probe computes, which bounds the memory. */
    ROWS_AT_A_TIME = 1024,
    /* In RopeFactor.fixed_sizes. */
    NOT_FIXED = -1,
};

/* The writer computes tables from these after all passes have run, so they hold no node and no
 * value. */
typedef struct RopeFactor {
    const Program *program; /* gives the factor; or, if `stored` is set, which of its rows */
    const Tensor *stored;   /* a constant [positions, width], or NULL */
    int64_t width;          /* columns per token */
    int64_t pairs;
    const int64_t *columns; /* [pairs][2]: the column for each member of a pair */
    double sign;            /* by which the graph's numbers are multiplied */
    int64_t length;         /* the number of positions that the table covers */
    int64_t fixed_sizes[ROLE_COUNT];
    bool takes_padding; /* the model does */
    bool is_counted; /* a token's position must be the slot where GroupQueryAttention stores it */
} RopeFactor;

/* As make_probe(), without the decoder. */
Probe make_rope_probe(const RopeFactor *factor, ProbeSizes wanted);

/* Gives `width` numbers for each new token of the probe: for every row, or for one that stands for
 * all. On success the caller frees `values`. */
bool run_rope_factor(const RopeFactor *factor, const Probe *probe, Array *values);

/* What `member` (0 or 1) of a pair is multiplied by. `token` counts through all rows. */
double rope_factor_at(const RopeFactor *factor, const Array *values, int64_t token, int64_t pair,
                      int member);

/* Fills `out`, [count][pairs], with the table's rows from position `first` on. The table is what a
 * call of one row without padding computes. */
bool compute_rope_rows(const RopeFactor *factor, int64_t first, int64_t count, double *out);
