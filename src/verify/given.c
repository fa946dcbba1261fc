#include "verify/given.h"

#include "base/text.h"
#include "io/array_file.h"
#include "os/folder.h"
#include "os/path.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LARGEST_AXIS = 1 << 30 };

static const char *list_inputs(const Graph *graph, Arena *arena)
{
    enum { MOST_LISTED = 8 };
    Strings names = {0};
    EACH (value, graph->inputs)
        if (!(*value)->tensor && names.count <= MOST_LISTED)
            PUSH(arena, &names, names.count < MOST_LISTED ? (*value)->name : "...");
    return join(arena, names, ", ");
}

/* Checks a shape against the input's declaration, and records the sizes of its dynamic axes. */
static bool take_shape(const Value *input, int rank, const int64_t *dims, Map *sizes, Error *err)
{
    const Declaration *declared = input->as_input;
    if (declared->rank != rank)
        return fail(err, "input '%s' has %d axes, not %d", input->name, MAX(declared->rank, 0),
                    rank);
    for (int axis = 0; axis < rank; axis++) {
        int64_t fixed = declared->dims[axis].size;
        if (fixed >= 0 && fixed != dims[axis])
            return fail(err, "axis %d of input '%s' is fixed at %" PRId64 ", not %" PRId64, axis,
                        input->name, fixed, dims[axis]);
        if (fixed < 0)
            set_size(sizes, axis_key(input, axis, sizes->arena), dims[axis]);
    }
    return true;
}

/* ---- --input-shape ---- */

static bool has_axis_named(const Graph *graph, const char *name)
{
    EACH (value, graph->inputs) {
        const Declaration *declared = (*value)->as_input;
        for (int axis = 0; axis < declared->rank; axis++)
            if (declared->dims[axis].name && equals(declared->dims[axis].name, name))
                return true;
    }
    return false;
}

static bool apply_shape(const char *text, const Graph *graph, Map *sizes, Arena *arena, Error *err)
{
    /* Other tools write a colon, and names may hold one too. */
    const char *sign = strrchr(text, '=') ? strrchr(text, '=') : strrchr(text, ':');
    Strings words = split_words(arena, sign ? sign + 1 : "", ",x []()");
    int64_t dims[MAX_RANK];
    bool is_valid = words.count >= 1 && words.count <= MAX_RANK;
    for (size_t i = 0; is_valid && i < words.count; i++) {
        char *end;
        dims[i] = strtoimax(words.at[i], &end, 10);
        is_valid = !*end && dims[i] >= 1 && dims[i] <= LARGEST_AXIS;
    }
    if (!is_valid)
        return fail(err, "write an input and its sizes, as in pixel_values=1,3,224,224, or an axis "
                         "and its size, as in height=224");
    const char *name = arena_printf(arena, "%.*s", (int)(sign - text), text);
    const Value *input = input_named(graph, name);
    if (input)
        return take_shape(input, (int)words.count, dims, sizes, err);
    if (words.count > 1 || !has_axis_named(graph, name))
        return fail(err, "the first model has no input %s'%s'; its inputs are %s",
                    words.count > 1 ? "" : "or axis ", name, list_inputs(graph, arena));
    set_size(sizes, name, dims[0]);
    return true;
}

/* The size that the map gives some axis of a kind, or 0. */
static int64_t size_of_kind(const Graph *graph, const CallPlan *plan, const Map *sizes,
                            AxisKind kind, Arena *arena)
{
    EACH (value, graph->inputs) {
        const Declaration *declared = (*value)->as_input;
        for (int axis = 0; axis < MIN(declared->rank, MAX_RANK); axis++) {
            bool is_tokens = plan->tokens && equals((*value)->name, plan->tokens);
            bool counts = is_tokens ? axis == (kind == BATCH_AXIS ? 0 : 1)
                                    : spec_of(plan, (*value)->name)->axes[axis] == kind;
            int64_t size = counts ? size_in(sizes, axis_key(*value, axis, arena)) : 0;
            if (size)
                return size;
        }
    }
    return 0;
}

bool apply_input_shapes(Strings shapes, const Model *model, CallPlan *plan, Arena *arena,
                        Error *err)
{
    EACH (text, shapes)
        if (!apply_shape(*text, model->graph, &plan->sizes, arena, err))
            return fail_in(err, "--input-shape %s", *text);
    if (!plan->batch)
        plan->batch = size_of_kind(model->graph, plan, &plan->sizes, BATCH_AXIS, arena);
    plan->prompt = size_of_kind(model->graph, plan, &plan->sizes, NEW_AXIS, arena);
    return true;
}

/* ---- --inputs ---- */

double element_of(const Tensor *array, int64_t index)
{
    Number number = number_load(array->dtype, array->bytes, (size_t)index);
    return dtype_is_float(array->dtype) ? number.f : (double)number.i;
}

typedef struct Reader {
    const Graph *graph;
    const CallPlan *plan;
    Arena *arena;
    Error *err;
} Reader;

/* By the name in the file, the file's own name, or the number in "input_2.pb". */
static const Value *input_for_file(const Reader *reader, const char *path, const char *own_name)
{
    static const char numbered[] = "input_";
    const char *name = path_name(path), *dot = strrchr(name, '.');
    const char *stem =
        arena_printf(reader->arena, "%.*s", dot ? (int)(dot - name) : INT32_MAX, name);
    const Value *input = own_name ? input_named(reader->graph, own_name) : NULL;
    if (input || input_named(reader->graph, stem))
        return input ? input : input_named(reader->graph, stem);
    if (strncmp(stem, numbered, strlen(numbered)) != 0)
        return NULL;
    char *end;
    int64_t index = strtoimax(stem + strlen(numbered), &end, 10);
    EACH (value, reader->graph->inputs)
        if (!*end && end > stem + strlen(numbered) && !(*value)->tensor && index-- == 0)
            return *value;
    return NULL;
}

static const Value *only_input(const Graph *graph)
{
    const Value *only = NULL;
    EACH (value, graph->inputs) {
        if (only && !(*value)->tensor)
            return NULL;
        if (!(*value)->tensor)
            only = *value;
    }
    return only;
}

/* `input` is NULL if the file is to tell. */
static bool add_file(const Reader *reader, GivenCall *call, const char *path, const Value *input)
{
    NamedArray array;
    if (!read_array(path, reader->arena, &array, reader->err))
        return false;
    const Tensor *tensor = array.tensor;
    if (!input)
        input = input_for_file(reader, path, array.name);
    if (!input)
        input = only_input(reader->graph);
    if (!input)
        return fail(reader->err,
                    "%s: is named after no input; write --inputs INPUT=%s, with one of %s", path,
                    path, list_inputs(reader->graph, reader->arena));
    if (map_get_name(&call->arrays, input->name))
        return fail(reader->err, "%s: is a second array for input '%s'", path, input->name);
    if (dtype_is_float(tensor->dtype) && !dtype_is_float(input->as_input->dtype))
        return fail(reader->err, "%s: holds %s, and input '%s' takes %s", path,
                    dtype_name(tensor->dtype), input->name, dtype_name(input->as_input->dtype));
    if (input->as_input->rank != UNKNOWN_RANK &&
        !take_shape(input, tensor->rank, tensor->dims, &call->sizes, reader->err))
        return fail_in(reader->err, "%s", path);
    *map_name_slot(&call->arrays, input->name) = (Tensor *)tensor;
    if (spec_of(reader->plan, input->name)->is_kv_cache &&
        input->as_input->dims[KV_LENGTH_AXIS].size < 0)
        call->past = tensor->dims[KV_LENGTH_AXIS];
    return true;
}

static GivenCall new_call(const Reader *reader, const char *name)
{
    return (GivenCall){
        .name = name, .arrays = {.arena = reader->arena}, .sizes = {.arena = reader->arena}};
}

static void add_call(const Reader *reader, GivenCall call, GivenCalls *calls)
{
    call.batch = size_of_kind(reader->graph, reader->plan, &call.sizes, BATCH_AXIS, reader->arena);
    call.length = size_of_kind(reader->graph, reader->plan, &call.sizes, NEW_AXIS, reader->arena);
    EACH (value, reader->graph->inputs) {
        const Tensor *mask = map_get_name(&call.arrays, (*value)->name);
        if (!mask || mask->rank != 2 || spec_of(reader->plan, (*value)->name)->role != MASK_INPUT)
            continue;
        call.batch = mask->dims[0];
        call.length = call.length ? call.length : MAX(mask->dims[1] - call.past, 1);
        for (int64_t i = 0; i < tensor_count(mask); i++)
            call.has_padding |= element_of(mask, i) == 0;
    }
    if (call.arrays.count)
        PUSH(reader->arena, calls, call);
}

static bool begins_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool is_folder(const char *path)
{
    FileStatus status;
    return os_status(path, &status) && status.kind == FOLDER;
}

/* Expected outputs are passed over: the first model is what the second is held against. */
static bool add_folder(const Reader *reader, const char *folder, bool is_nested, GivenCalls *calls)
{
    GivenCall call = new_call(reader, folder);
    size_t calls_before = calls->count;
    Strings names = os_list_folder(reader->arena, folder);
    EACH (name, names) {
        const char *path = path_join(reader->arena, folder, *name);
        bool is_array = path_has_extension(*name, ".npy") || path_has_extension(*name, ".pb");
        if (!is_nested && begins_with(*name, "test_data_set") && is_folder(path)) {
            if (!add_folder(reader, path, true, calls))
                return false;
        } else if (is_array && **name != '.' && !begins_with(*name, "output_") &&
                   !add_file(reader, &call, path, NULL)) {
            return false;
        }
    }
    add_call(reader, call, calls);
    return calls->count > calls_before ||
           fail(reader->err, "%s: has no .npy or .pb file of an input, and no test_data_set folder",
                folder);
}

bool read_given_calls(Strings paths, const Model *model, const CallPlan *plan, Arena *arena,
                      GivenCalls *calls, Error *err)
{
    Reader reader = {.graph = model->graph, .plan = plan, .arena = arena, .err = err};
    GivenCall loose = new_call(&reader, "given inputs");
    *calls = (GivenCalls){0};
    EACH (path, paths) {
        const char *sign = os_entry_exists(*path) ? NULL : strchr(*path, '=');
        const char *name = sign ? arena_printf(arena, "%.*s", (int)(sign - *path), *path) : NULL;
        const Value *input = name ? input_named(model->graph, name) : NULL;
        if (name && !input)
            return fail(err, "--inputs %s: the first model has no input '%s'; its inputs are %s",
                        *path, name, list_inputs(model->graph, arena));
        bool ok = is_folder(*path) ? add_folder(&reader, *path, false, calls)
                                   : add_file(&reader, &loose, sign ? sign + 1 : *path, input);
        if (!ok)
            return false;
    }
    add_call(&reader, loose, calls);
    return true;
}
