/* Where a large constant only stands in for infinity, so that any large number would do: as a
 * mask's fill, or as a bound that means none. One constant may be that for one reader and a number
 * for the next. */
#pragma once

#include "attention/decoder.h"
#include "passes/dtype/constants.h"

typedef struct StandIns StandIns;

/* Judges by the graph alone. `nodes` is in order, those of a subgraph before its owner. Leaves
 * `may_stand_in` set in the `extremes` of just those constants that stand in for some reader. */
StandIns *find_stand_ins(Rewriter *rw, const Decoder *decoder, Nodes nodes, Extremes *extremes);

/* Takes for numbers those that meet a value which may outgrow them once they are saturated.
 * `is_large` is by value id. Returns whether there was any. */
bool drop_outgrown_stand_ins(StandIns *stand_ins, const bool *is_large);

bool stands_in(const StandIns *stand_ins, const Use *use);

/* Whether the reader only compares its operand with the constant, and hands the operand on. */
bool is_read_as_bound(const Use *use);

/* Whether an input is only ever added to the scores of a Softmax, and so may hold a fill. */
bool is_additive_mask(const StandIns *stand_ins, const Value *value);

/* Whether what a reader makes of the value gets the asked type. */
typedef bool Narrows(const void *context, const Use *use);

/* Clamps the stand-ins to what the asked type holds, for the readers that take them there. The
 * others keep the number: in f32 a fill decides what a row gives that hides everything. */
MUST_CHECK bool saturate_stand_ins(const StandIns *stand_ins, Narrows *narrows,
                                   const void *context);
