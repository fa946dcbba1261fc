/* What the user asked the result to be. It is complete before the first pass runs, and no pass
 * changes it. A pass plans for this result, and never asks which other passes will run. */
#pragma once

#include "abi/format.h"
#include "base/text.h"
#include "target/table.h"
#include "weights/tiles.h"

typedef enum CacheLayout {
    CACHE_AS_EXPORTED,
    CACHE_STATIC, /* of a fixed length, and updated in place */
} CacheLayout;

/* One number for each layer. */
typedef struct ScaleList {
    VEC(double) scales;
    const char *where; /* "FILE:LINE: 'key'", to start a message with */
} ScaleList;

/* Calibrated scales for an fp8 KV cache. */
typedef struct KvScales {
    ScaleList keys, values;
} KvScales;

typedef struct Settings {
    Target target;
    bool is_version_given;
    Version keeps_up_to; /* a node that this release runs is not lowered; not before target's */
    bool opted_in[CAPABILITY_COUNT]; /* those that a feature asks for */

    Dtype dtype; /* to convert to, or NO_DTYPE */
    bool keeps_io_types;
    Strings dtype_exclude;

    const Format *format; /* to quantize to, or NULL */
    int64_t block_size;
    Strings quantize_exclude;

    CacheLayout cache_layout;
    const KvScales *kv_scales; /* or NULL */
    bool pads_right;
    int64_t max_seq_len;
    const Error *max_seq_len_trouble; /* if it should have come from a file that is faulty */

    Workers workers;
} Settings;

/* Whether the result is to use an opt-in capability, such as our own kernels, for a type. */
static inline bool result_uses(const Settings *settings, Capability capability, Dtype dtype)
{
    return settings->opted_in[capability] && target_can(&settings->target, capability, dtype);
}
