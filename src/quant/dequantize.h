/* Recipes for the f32 values that a quantized or repacked weight stands for. Each gives NULL if the
 * parts do not have the types and sizes of such a weight. */
#pragma once

#include "abi/panel_element.h"
#include "weights/tensor.h"

/* A matrix of (code - zero point) * scale * global scale + offset. Its parts are streams in row
 * order, whatever their shapes. */
typedef struct Coded {
    const Tensor *codes, *scales;
    const Tensor *zero_points, *offsets; /* or NULL; one for each scale */
    int64_t rows, columns;
    int64_t block_rows, block_columns; /* the elements that share a scale */
    /* How many codes, and how many zero points, a row of their stream has, padding included. */
    int64_t codes_per_row, zero_points_per_row;
    int bits;
    Dtype code_dtype;  /* NO_DTYPE for unsigned integers of any width */
    Dtype scale_dtype; /* which may be stored as bytes */
    float default_zero_point, global_scale;
} Coded;

const Tensor *tensor_dequantized(Arena *arena, const Coded *coded);

/* A weight [n, k] in the layout of abi/panel.h. */
typedef struct PanelForm {
    const Format *format;
    int64_t n, k, block_size;
    Dtype scale_dtype;  /* of the integer formats */
    float global_scale; /* of the FP4 formats */
} PanelForm;

const Tensor *tensor_from_panels(Arena *arena, const Tensor *panels, PanelForm form);

/* For recipes that read panels in their own way. */
typedef struct StoredPanels {
    const Tensor *bytes;
    PanelTable table; /* without its bytes */
    int64_t row_size; /* bytes of all panels with the same outputs */
} StoredPanels;

bool view_panels(Arena *arena, const Tensor *tensor, PanelForm form, StoredPanels *panels);
/* The panels that hold some rows, of which `first` is row `first % PANEL`. On failure the table has
 * no bytes. */
PanelTable load_panels(const StoredPanels *panels, int64_t first, int64_t count, Arena *arena,
                       Error *err);

/* The inverse of tensor_terms(). */
const Tensor *tensor_from_terms(Arena *arena, const Tensor *terms, int64_t n, int64_t k);
