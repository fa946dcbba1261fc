#include "verify/tokens.h"

#include "base/text.h"
#include "io/array_file.h"
#include "os/path.h"
#include "text/file.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

static void end_sequence(Ids *ids, Arena *arena, Sequences *sequences)
{
    if (ids->count)
        PUSH(arena, sequences, *ids);
    *ids = (Ids){0};
}

/* As numpy's savetxt() writes a matrix. A list that is merely wrapped has lines of other lengths.
 */
static bool has_equal_rows(const char *text, Arena *arena)
{
    Strings lines = strchr(text, '[') ? (Strings){0} : split_words(arena, text, "\r\n");
    size_t width = lines.count ? split_words(arena, lines.at[0], " \t,").count : 0;
    EACH (line, lines)
        if (width < 2 || split_words(arena, *line, " \t,").count != width)
            return false;
    return lines.count > 1;
}

static bool parse_ids(const char *text, Arena *arena, Sequences *sequences, Error *err)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf", separators[] = " \t\r\n,[]";
    enum { QUOTED_LENGTH = 24 };
    if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0)
        text += strlen(byte_order_mark);
    Ids ids = {0};
    bool is_table = has_equal_rows(text, arena);
    for (int line = 1; *text;) {
        char *end = (char *)text + 1;
        if (*text == '\n')
            line++;
        if (*text == ']' || (*text == '\n' && is_table))
            end_sequence(&ids, arena, sequences);
        if (isdigit((unsigned char)*text))
            PUSH(arena, &ids, strtoimax(text, &end, 10));
        if (!strchr(separators, isdigit((unsigned char)*text) ? *end : *text))
            return fail(err,
                        "line %d has '%.*s', which is no token id; encode text with the model's "
                        "tokenizer, and save only the list of ids",
                        line, (int)MIN(strcspn(text, separators), QUOTED_LENGTH), text);
        text = end;
    }
    end_sequence(&ids, arena, sequences);
    return true;
}

static bool take_rows(const Tensor *array, Arena *arena, Sequences *sequences, Error *err)
{
    if (dtype_is_float(array->dtype) || array->dtype == BOOL || array->rank < 1 || array->rank > 2)
        return fail(err, "is not a vector or a matrix of integers");
    Ids ids = {0};
    for (int64_t i = 0; i < tensor_count(array); i++) {
        PUSH(arena, &ids, number_load(array->dtype, array->bytes, (size_t)i).i);
        if ((i + 1) % array->dims[array->rank - 1] == 0)
            end_sequence(&ids, arena, sequences);
    }
    return true;
}

static bool check_count(Sequences sequences, Error *err)
{
    size_t count = 0;
    EACH (ids, sequences)
        count += ids->count;
    if (count > MOST_TOKENS)
        return fail(err, "has %zu tokens, and the limit is %d", count, MOST_TOKENS);
    return count > sequences.count || fail(err, "has no sequence of two tokens or more");
}

bool read_tokens(const char *path, Arena *arena, Sequences *sequences, Error *err)
{
    *sequences = (Sequences){0};
    bool is_array = path_has_extension(path, ".npy") || path_has_extension(path, ".pb");
    if (path_has_extension(path, ".npz") || path_has_extension(path, ".bin") ||
        path_has_extension(path, ".pt"))
        return fail(err, "%s: token ids must be text, JSON or one .npy array", path);
    NamedArray array = {0};
    Buffer text = {0};
    if (!(is_array ? read_array(path, arena, &array, err) : read_text_file(path, &text, err))) {
        buffer_free(&text);
        return false;
    }
    bool ok = is_array ? take_rows(array.tensor, arena, sequences, err)
                       : parse_ids(text.bytes, arena, sequences, err);
    buffer_free(&text);
    return (ok && check_count(*sequences, err)) || fail_in(err, "%s", path);
}
