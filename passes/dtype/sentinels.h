/* A sentinel is a large constant that only means infinity, so that any large number would do: the
 * fill of an attention mask, such as -3.4e38, or a bound of Clip, Max or Min that means "no bound".
 * Though it does not fit the new type, it need not keep its readers in f32: it can be saturated to
 * the largest number that fits. One constant may be a sentinel for one reader and a real number for
 * the next. */
#pragma once

#include "attention/decoder.h"
#include "passes/dtype/constants.h"

typedef struct Sentinels Sentinels;

/* Judges by the graph alone. `nodes` is in order, those of a subgraph before its owner. Clears
 * `may_be_sentinel` in the `extremes` of the constants that are a real number for every reader. */
Sentinels *find_sentinels(Rewriter *rw, const Decoder *decoder, Nodes nodes, Extremes *extremes);

/* Takes for real numbers the sentinels that meet a value which may exceed them once they are
 * saturated. `is_large` is by value id. Returns whether there was any. */
bool drop_outgrown_sentinels(Sentinels *sentinels, const bool *is_large);

/* Whether the value is a sentinel for this reader. */
bool is_sentinel_for(const Sentinels *sentinels, const Use *use);

/* Whether the value is a scalar constant that a Clip, a Max or a Min reads as its bound. */
bool is_read_as_bound(const Use *use);

/* Whether an input is only ever added to the scores of a Softmax, and so may hold a fill. */
bool is_additive_mask(const Sentinels *sentinels, const Value *value);

/* Whether the value, or what this reader makes of it, gets the type of --dtype. */
typedef bool IsNarrowed(const void *context, const Use *use);

/* Clamps the sentinels to the range of the new type, for the readers that take them into it. The
 * others keep the number: in f32, the fill decides the result of a row that is masked entirely. */
MUST_CHECK bool saturate_sentinels(const Sentinels *sentinels, IsNarrowed *is_narrowed,
                                   const void *context);
