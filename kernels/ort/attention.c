/* DecodeAttention: GroupQueryAttention with a kernel of our own for a decode step that updates its
 * KV cache in place. For every other call it invokes the runtime's operator, with the same operands
 * and attributes, so that one also reports whatever is wrong with them. */
#include "ort/kernel.h"

#include "min_max.h"

#include <math.h>

enum { QUERY, KEY, VALUE, PAST_KEY, PAST_VALUE, SEQLENS_K, TOTAL_LENGTH, COS, SIN, INPUT_COUNT };
enum { RESULT, PRESENT_KEY, PRESENT_VALUE, OUTPUT_COUNT };
enum { CACHE_RANK = 4, SLOTS_AXIS = 2, ROTARY_MULTIPLE = 16 };

typedef struct Attribute {
    const char *name;
    int kind;
    const void *value;
} Attribute;

/* The runtime finds a kernel by the names of its types, and must know each name. Releases with a
 * quantized KV cache tell their kernels apart by T_CACHE, which older ones lack. */
static void *find_stock_kernel(OpKernel *kernel, const void *info, void **attributes, int count)
{
    enum { WITHOUT_CACHE_TYPE = 2, WITH_CACHE_TYPE };
    const char *names[] = {"T", "M", "T_CACHE"};
    const int types[] = {(int)kernel->step.dtype, I32, (int)kernel->step.dtype};
    for (int named = WITH_CACHE_TYPE;; named--) {
        void *status = kernel->ort.CreateOp(info, "GroupQueryAttention", "com.microsoft", 1, names,
                                            types, named, attributes, count, INPUT_COUNT,
                                            OUTPUT_COUNT, &kernel->stock_attention);
        if (!status || named == WITHOUT_CACHE_TYPE)
            return status;
        kernel->ort.ReleaseStatus(status);
    }
}

static void *create_stock_attention(OpKernel *kernel, const void *info)
{
    const Ort *ort = &kernel->ort;
    const AttentionStep *step = &kernel->step;
    const Attribute attributes[] = {
        {"num_heads", INT_ATTRIBUTE, &(int64_t){step->heads}},
        {"kv_num_heads", INT_ATTRIBUTE, &(int64_t){step->kv_heads}},
        {"local_window_size", INT_ATTRIBUTE, &(int64_t){step->window ? step->window : -1}},
        {"do_rotary", INT_ATTRIBUTE, &(int64_t){kernel->has_rope}},
        {"rotary_interleaved", INT_ATTRIBUTE, &(int64_t){step->is_interleaved}},
        {"scale", FLOAT_ATTRIBUTE, &step->scale},
        {"softcap", FLOAT_ATTRIBUTE, &step->softcap},
    };
    enum { ATTRIBUTES = sizeof attributes / sizeof *attributes };
    void *made[ATTRIBUTES] = {0}, *status = NULL;
    for (int i = 0; i < ATTRIBUTES && !status; i++)
        status = ort->CreateOpAttr(attributes[i].name, attributes[i].value, 1, attributes[i].kind,
                                   &made[i]);
    if (!status)
        status = find_stock_kernel(kernel, info, made, ATTRIBUTES);
    for (int i = 0; i < ATTRIBUTES; i++)
        ort->ReleaseOpAttr(made[i]);
    return status;
}

static void *create(OpKernel *kernel, const void *info)
{
    AttentionStep *step = &kernel->step;
    TRY(read_size(kernel, info, "num_heads", &step->heads));
    TRY(read_size(kernel, info, "kv_num_heads", &step->kv_heads));
    if (step->heads % step->kv_heads != 0)
        return error_status(kernel, "num_heads must be a multiple of kv_num_heads");
    if (optional_int(kernel, info, "local_window_size", -1) != -1)
        TRY(read_size(kernel, info, "local_window_size", &step->window));
    step->dtype = kernel->op->dtype;
    step->scale = optional_float(kernel, info, "scale", 0);
    step->softcap = optional_float(kernel, info, "softcap", 0);
    step->is_interleaved = optional_int(kernel, info, "rotary_interleaved", 0) == 1;
    kernel->has_rope = optional_int(kernel, info, "do_rotary", 0) == 1;
    return create_stock_attention(kernel, info);
}

static int32_t total_length(const Operand *in)
{
    return *(const int32_t *)in[TOTAL_LENGTH].data;
}

/* The runtime's operator writes to outputs that it is given, and takes their shapes on trust. */
static void *make_outputs(const OpKernel *kernel, void *context, const Operand *in, Operand *out)
{
    const AttentionStep *step = &kernel->step;
    const Operand *query = &in[QUERY], *past = &in[PAST_KEY];
    int64_t query_heads = step->heads + (in[KEY].value ? 0 : 2 * (int64_t)step->kv_heads);
    if (query->rank != 3 || past->rank != CACHE_RANK || query->dims[2] % query_heads != 0 ||
        !has_shape(past, CACHE_RANK,
                   (int64_t[]){query->dims[0], step->kv_heads, past->dims[SLOTS_AXIS],
                               query->dims[2] / query_heads}) ||
        !has_shape(&in[PAST_VALUE], CACHE_RANK, past->dims))
        return error_status(kernel, "the query and the KV cache do not have shapes that fit");
    if (count_of(&in[TOTAL_LENGTH]) != 1)
        return error_status(kernel, "total_sequence_length must be one number");
    out[RESULT] = *query;
    out[RESULT].dims[2] = query->dims[2] / query_heads * step->heads;
    out[PRESENT_KEY] = *past;
    out[PRESENT_KEY].dims[SLOTS_AXIS] = MAX(past->dims[SLOTS_AXIS], total_length(in));
    out[PRESENT_VALUE] = out[PRESENT_KEY];
    for (size_t i = 0; i < OUTPUT_COUNT; i++)
        TRY(make_output(kernel, context, i, &out[i]));
    return NULL;
}

static bool tables_fit(const Operand *in)
{
    const Operand *cos = &in[COS];
    return cos->rank == 2 && has_shape(&in[SIN], 2, cos->dims) && cos->dims[1] > 0 &&
           2 * cos->dims[1] % ROTARY_MULTIPLE == 0 && 2 * cos->dims[1] <= in[PAST_KEY].dims[3] &&
           cos->dims[0] >= total_length(in) && cos->dims[0] <= LARGEST_SIZE;
}

/* False if the call is not a decode step of that kind. */
static bool read_step(const OpKernel *kernel, const Operand *in, const Operand *out,
                      AttentionStep *step)
{
    const int64_t *cache = in[PAST_KEY].dims;
    if (in[KEY].value || in[VALUE].value || in[QUERY].dims[1] != 1 || total_length(in) <= 1 ||
        out[PRESENT_KEY].data != in[PAST_KEY].data ||
        out[PRESENT_VALUE].data != in[PAST_VALUE].data || count_of(&in[SEQLENS_K]) != cache[0] ||
        cache[0] < 1 || cache[SLOTS_AXIS] < total_length(in) ||
        MAX(MAX(cache[0], cache[SLOTS_AXIS]), in[QUERY].dims[2]) > LARGEST_SIZE ||
        (kernel->has_rope && !tables_fit(in)))
        return false;
    *step = kernel->step;
    step->qkv = in[QUERY].data;
    step->positions = in[SEQLENS_K].data;
    step->keys = in[PAST_KEY].data;
    step->values = in[PAST_VALUE].data;
    step->y = out[RESULT].data;
    step->batch = (int)cache[0];
    step->slots = (int)cache[SLOTS_AXIS];
    step->head_size = (int)cache[3];
    if (step->scale == 0)
        step->scale = 1 / sqrtf((float)step->head_size);
    if (kernel->has_rope) {
        step->cos = in[COS].data;
        step->sin = in[SIN].data;
        step->table_rows = (int)in[COS].dims[0];
        step->rotary_size = 2 * (int)in[COS].dims[1];
    }
    return true;
}

static void *compute(const OpKernel *kernel, void *context)
{
    Operand in[MOST_INPUTS], out[OUTPUT_COUNT];
    TRY(read_inputs(kernel, context, in));
    TRY(make_outputs(kernel, context, in, out));
    AttentionStep step;
    bool is_done = false;
    if (kernel->op->provider->attend && read_step(kernel, in, out, &step))
        TRY(kernel->op->provider->attend(kernel, &step, context, &is_done));
    if (is_done)
        return NULL;
    void *inputs[INPUT_COUNT], *outputs[OUTPUT_COUNT];
    for (int i = 0; i < INPUT_COUNT; i++)
        inputs[i] = in[i].value;
    for (int i = 0; i < OUTPUT_COUNT; i++)
        outputs[i] = out[i].value;
    return kernel->ort.InvokeOp(context, kernel->stock_attention, inputs, INPUT_COUNT, outputs,
                                OUTPUT_COUNT);
}

const Signature DECODE_ATTENTION = {
    .name = "DecodeAttention",
    .input_count = INPUT_COUNT,
    .output_count = OUTPUT_COUNT,
    .input_types = {OWN_TYPE, OWN_TYPE, OWN_TYPE, OWN_TYPE, OWN_TYPE, I32, I32, OWN_TYPE, OWN_TYPE},
    .output_type = OWN_TYPE,
    .optional_inputs = 1 << KEY | 1 << VALUE | 1 << COS | 1 << SIN,
    .host_inputs = 1 << TOTAL_LENGTH,
    .create = create,
    .compute = compute,
};
