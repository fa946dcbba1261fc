/* A header, and a model as ONNX text. Most mutations change whole words and lines, so that the text
 * still parses and the passes see it. */
#include "harness.h"

#include "../tests/unit/text.h"
#include "abi/dtype.h"
#include "ir/op.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size <= HEADER_SIZE)
        return 0;
    Buffer text = {0}, model = {0};
    Error err;
    buffer_append(&text, data + HEADER_SIZE, size - HEADER_SIZE);
    if (encode_text(text.bytes, &model, &err))
        run_on_model(data, model.bytes, model.size);
    buffer_free(&model);
    buffer_free(&text);
    return 0;
}

/* clang-format off */
static const char *const numbers[] = {
    "0", "0", "1", "1", "-1", "-1", "2", "-2", "3", "-3", "4", "5", "7", "8", "9", "10", "16", "17",
    "32", "64", "65536", "2147483647", "2147483648", "-2147483648", "4294967296",
    "4611686018427387904", "9223372036854775807", "-9223372036854775807", "-9223372036854775808",
    "0.0", "1e38", "1e-45", "inf", "-inf", "nan"};
static const char *const attributes[] = {
    "axis", "axes", "perm", "to", "start", "end", "keepdims", "transA", "transB", "alpha",
    "num_heads", "kv_num_heads", "q_num_heads", "interleaved", "rotary_embedding_dim", "do_rotary",
    "local_window_size", "scale", "softcap", "is_causal", "num_outputs", "split", "allowzero", "K",
    "N", "bits", "block_size", "gather_axis", "quantize_axis", "batch_dims", "value", "fmod"};
/* clang-format on */

typedef enum Kind { NUMBER, TYPE, OPERATOR, NAME, KIND_COUNT } Kind;

typedef struct Span {
    const char *start, *end;
} Span;

typedef struct Mutator {
    Arena arena;
    unsigned seed;
    const char *text;
    VEC(Span) words[KIND_COUNT];
} Mutator;

static size_t below(Mutator *m, size_t limit)
{
    return (size_t)rand_r(&m->seed) % limit;
}

#define ONE_OF(m, array) (array)[below(m, COUNT(array))]

static const char *copy_of(Mutator *m, Span span)
{
    return arena_printf(&m->arena, "%.*s", (int)(span.end - span.start), span.start);
}

static const char *end_of_word(const char *at)
{
    if (*at == '"') {
        at = strchrnul(at + 1, '"');
        return at + (*at != 0);
    }
    while (isalnum((unsigned char)*at) || *at == '_' || *at == '.' || *at == '-')
        at++;
    return at;
}

static Kind kind_of(Mutator *m, Span word)
{
    if (isdigit((unsigned char)*word.start) || *word.start == '-')
        return NUMBER;
    if (*word.start == '"')
        return NAME;
    if (word.end[0] == ' ' && (word.end[1] == '(' || word.end[1] == '<'))
        return OPERATOR;
    return dtype_named(copy_of(m, word)) ? TYPE : NAME;
}

static void find_words(Mutator *m)
{
    memset(m->words, 0, sizeof m->words);
    for (const char *at = m->text; *at;) {
        Span word = {.start = at, .end = end_of_word(at)};
        /* The elements of weights would crowd out the numbers that matter. */
        bool is_element = memchr(at, '.', (size_t)(word.end - at)) && *word.end == ',';
        if (word.end > at && !(is_element && *at != '"')) {
            Kind kind = kind_of(m, word);
            PUSH(&m->arena, &m->words[kind], word);
        }
        at = MAX(word.end, at + 1);
    }
}

static const char *any_word(Mutator *m, Kind kind)
{
    if (kind == NUMBER && below(m, 4))
        return ONE_OF(m, numbers);
    if (kind == TYPE && below(m, 2))
        return dtype_onnx_name((Dtype)below(m, DTYPE_COUNT));
    if (kind == OPERATOR && below(m, 4)) {
        Op op = (Op)(1 + below(m, OP_COUNT - 1));
        return arena_printf(&m->arena, "%s%s%s", op_domain(op), *op_domain(op) ? "." : "",
                            op_name(op));
    }
    if (kind == NAME && !below(m, 8))
        return "\"\"";
    return copy_of(m, m->words[kind].at[below(m, m->words[kind].count)]);
}

static void replace(Mutator *m, const char *start, const char *end, const char *with)
{
    m->text = arena_printf(&m->arena, "%.*s%s%s", (int)(start - m->text), m->text, with, end);
}

/* Sizes that must agree, or a type, change together. */
static void replace_everywhere(Mutator *m, Kind kind, Span old, const char *with)
{
    Buffer out = {0};
    const char *at = m->text;
    size_t length = (size_t)(old.end - old.start);
    EACH (word, m->words[kind]) {
        if ((size_t)(word->end - word->start) != length ||
            memcmp(word->start, old.start, length) != 0)
            continue;
        buffer_printf(&out, "%.*s%s", (int)(word->start - at), at, with);
        at = word->end;
    }
    buffer_printf(&out, "%s", at);
    m->text = buffer_finish(&out, &m->arena);
}

static void add_attribute(Mutator *m, Span op)
{
    bool has_some = op.end[1] == '<';
    const char *value = any_word(m, m->words[NUMBER].count ? NUMBER : OPERATOR);
    if (!below(m, 4))
        value = arena_printf(&m->arena, "[%s]", below(m, 4) ? value : "");
    replace(m, op.end, op.end + (has_some ? 2 : 0),
            arena_printf(&m->arena, " <%s = %s%s", ONE_OF(m, attributes), value,
                         has_some ? ", " : ">"));
}

static void mutate(Mutator *m)
{
    find_words(m);
    static const Kind kinds[] = {NUMBER, NUMBER, NUMBER, NAME, NAME, OPERATOR, OPERATOR, TYPE};
    Kind kind = ONE_OF(m, kinds);
    if (!m->words[kind].count)
        return;
    size_t index = below(m, m->words[kind].count);
    Span word = m->words[kind].at[index];
    /* A name from just before is likely to be defined, and of a similar shape. */
    const char *other = kind == NAME && index && below(m, 2)
                            ? copy_of(m, m->words[NAME].at[index - 1 - below(m, MIN(index, 12))])
                            : any_word(m, kind);
    size_t way = below(m, 8);
    bool is_listed = kind == NUMBER || kind == NAME;
    if (way < 2 && kind == OPERATOR)
        add_attribute(m, word);
    else if (way < 2 && kind != NAME)
        replace_everywhere(m, kind, word, other);
    else if (way == 2 && is_listed)
        replace(m, word.end, word.end, arena_printf(&m->arena, ",%s", other));
    else if (way == 3 && is_listed && word.start - m->text > 2)
        replace(m,
                word.start - (word.start[-1] == ','   ? 1
                              : word.start[-2] == ',' ? 2
                                                      : 0),
                word.end + (strchr("[({", word.start[-1]) && *word.end == ','), "");
    else
        replace(m, word.start, word.end, other);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    Mutator m = {.seed = seed};
    if (size <= HEADER_SIZE || !below(&m, 16))
        return LLVMFuzzerMutate(data, size, capacity);
    while (!below(&m, 3))
        data[1 + below(&m, HEADER_SIZE - 2)] = (uint8_t)('0' + below(&m, 10));
    char *text = NEW(&m.arena, char, size - HEADER_SIZE + 1);
    m.text = memcpy(text, data + HEADER_SIZE, size - HEADER_SIZE);
    if (below(&m, 8))
        mutate(&m);
    size_t length = strlen(m.text);
    if (HEADER_SIZE + length <= capacity) {
        memcpy(data + HEADER_SIZE, m.text, length);
        size = HEADER_SIZE + length;
    }
    arena_free(&m.arena);
    return size;
}
