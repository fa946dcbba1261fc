/* What the user asked the result to be. It is complete before the first pass runs, and no pass
 * changes it. A pass plans for this result, and never asks which other passes will run. */
#pragma once

#include "base/text.h"
#include "quant/encoding.h"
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

/* One use of --quantize-as or --quantize-exclude. */
typedef struct QuantizeRule {
    const char *option;
    const char *selector; /* a glob */
    bool takes_roles;     /* or else one of role_words() */
    Encoding encoding;
} QuantizeRule;
typedef VEC(QuantizeRule) QuantizeRules;

enum { BEST_ACCURACY_LEVEL = -1 }; /* the one that is fastest on the target */

typedef struct Settings {
    Target target;
    bool is_version_given;
    Version keeps_up_to; /* a node that this release runs is not lowered; not before target's */
    bool opted_in[CAPABILITY_COUNT]; /* those that a feature asks for */

    Dtype dtype; /* to convert to, or NO_DTYPE */
    bool keeps_io_types;
    Strings dtype_exclude;

    Encoding encoding;                     /* of --quantize; without that, its format is NULL */
    QuantizeRules quantize_rules;          /* a later one overrides an earlier one */
    const struct Calibration *calibration; /* or NULL */
    bool is_block_size_given;
    int64_t accuracy_level; /* of MatMulNBits and QuantizedMatMul */

    CacheLayout cache_layout;
    const KvScales *kv_scales; /* or NULL */
    bool pads_right;
    int64_t max_seq_len;
    const Error *max_seq_len_trouble; /* if it should have come from a file that is faulty */

    Workers workers;
} Settings;

/* Whether --quantize or --quantize-as asks for the format. */
static inline bool asks_for_format(const Settings *settings, const Format *format)
{
    EACH (rule, settings->quantize_rules)
        if (rule->encoding.format == format)
            return true;
    return settings->encoding.format == format;
}

/* Whether the result is to use an opt-in capability, such as our own kernels, for a type. */
static inline bool result_uses(const Settings *settings, Capability capability, Dtype dtype)
{
    return settings->opted_in[capability] && target_can(&settings->target, capability, dtype);
}
