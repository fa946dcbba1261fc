/* The linear algebra of OpenBLAS, which is loaded only when a model is calibrated. All matrices are
 * in row order. */
#pragma once

#include "base/error.h"

typedef struct Blas Blas;

Blas *blas_open(Arena *arena, Error *err);
/* For the whole process. */
void blas_use_threads(const Blas *blas, int threads);

/* sums += transpose(x) @ x, in the lower triangle. `x` is [rows, size]. */
void add_outer_products(const Blas *blas, const float *x, int64_t rows, int64_t size, float *sums);

/* Replaces a symmetric matrix's lower triangle by the L of L @ transpose(L). False if the matrix is
 * not positive definite. */
bool cholesky(const Blas *blas, double *matrix, int64_t size);

/* x = inverse(transpose(lower)) @ x, where `x` is [size, columns]. */
void solve_transposed(const Blas *blas, const double *lower, int64_t size, double *x,
                      int64_t columns);

/* Part of a matrix. */
typedef struct Submatrix {
    const double *first;
    int64_t columns, stride;
} Submatrix;

/* out = transpose(a) @ b, where both have `rows` rows, and `out` is dense. */
void multiply_transposed(const Blas *blas, Submatrix a, Submatrix b, int64_t rows, double *out);
