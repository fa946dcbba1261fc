/* A tensor is a recipe for its bytes: a range of a file, a small buffer, or an operation on other
 * tensors. Making one reads nothing, and any box of it can be read later, from any thread. Tensors
 * never change, and live in the arena that made them. */
#pragma once

#include "abi/dtype.h"
#include "os/source.h"

/* Tensors of a higher rank, or with elements smaller than a byte, can only be copied. */
enum { MAX_RANK = 8 };

/* Part of a tensor, and where it goes in memory. The last axis is contiguous there. */
typedef struct Box {
    int rank;
    size_t item; /* bytes per element */
    int64_t start[MAX_RANK], extent[MAX_RANK];
    size_t stride[MAX_RANK]; /* bytes */
} Box;

typedef struct Tensor Tensor;
typedef VEC(const Tensor *) Tensors;
typedef bool ReadBox(const Tensor *tensor, const Box *box, char *out, Error *err);

typedef enum Recipe {
    RECIPE_MEMORY,
    RECIPE_FILE,
    RECIPE_TRANSPOSE,
    RECIPE_CONCAT,
    RECIPE_SELECT,
    RECIPE_ROWS,
    RECIPE_VIEW,
    RECIPE_CONVERT,
    RECIPE_MEMBER,
    RECIPE_COMPUTED,
} Recipe;

struct Tensor {
    Dtype dtype;
    int rank;
    const int64_t *dims;
    uint64_t size;      /* bytes */
    const void *origin; /* the message that it was read from, for the fields not modelled here */
    Recipe recipe;
    ReadBox *read;
    union {
        const void *bytes;
        struct {
            const Source *source;
            uint64_t offset;
        } file;
        struct {
            const Tensor *of;
            int64_t perm[MAX_RANK];
        } transpose;
        struct {
            Tensors parts;
            int axis;
        } concat;
        struct {
            const Tensor *of;
            const int64_t *indices;
            int axis;
        } select;
        struct {
            const Tensor *of;
            int64_t first;
        } rows;
        const Tensor *viewed;
        struct {
            const Tensor *of;
            const char *name;
            float limit;
        } convert;
        struct {
            const struct Family *family;
            int index;
        } member;
        const void *context; /* of a computed tensor's `read` */
    };
};

/* The product of dims; -1 if one is negative or the product is absurd. */
int64_t count_elements(int rank, const int64_t *dims);

/* These copy `dims`, and borrow the rest. */
Tensor *tensor_in_memory(Arena *arena, Dtype dtype, int rank, const int64_t *dims,
                         const void *bytes);
Tensor *tensor_in_file(Arena *arena, Dtype dtype, int rank, const int64_t *dims,
                       const Source *source, uint64_t offset);
Tensor *tensor_computed(Arena *arena, Dtype dtype, int rank, const int64_t *dims, ReadBox *read,
                        const void *context);

static inline int64_t tensor_count(const Tensor *tensor)
{
    return count_elements(tensor->rank, tensor->dims);
}

/* Whether it has axes that can be transposed, joined and selected from. */
bool tensor_has_axes(const Tensor *tensor);
bool tensor_same_form(const Tensor *a, const Tensor *b);

/* The whole tensor, densely laid out. One without axes is a single row of bytes. */
Box tensor_box(const Tensor *tensor);
/* Sets the strides of a dense layout, and returns its size. */
size_t box_make_dense(Box *box);

/* Calls `visit` on each run of a box that is contiguous both in the tensor and in memory, with its
 * offset in each. Stops when `visit` fails. */
typedef bool VisitRun(const void *context, uint64_t offset, char *memory, size_t size, Error *err);
MUST_CHECK bool box_each_run(const Tensor *tensor, const Box *box, char *memory, VisitRun *visit,
                             const void *context, Error *err);

MUST_CHECK bool tensor_read(const Tensor *tensor, const Box *box, void *out, Error *err);
/* Reads all `size` bytes. */
MUST_CHECK bool tensor_load(const Tensor *tensor, void *out, Error *err);
