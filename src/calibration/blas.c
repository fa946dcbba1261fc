#include "calibration/blas.h"

#include "os/shared_library.h"

/* As cblas.h numbers them. */
enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112, LOWER = 122, NON_UNIT = 131, LEFT = 141 };

struct Blas {
    void (*openblas_set_num_threads)(int threads);
    void (*cblas_ssyrk)(int order, int triangle, int transpose, int n, int k, float alpha,
                        const float *a, int a_stride, float beta, float *c, int c_stride);
    void (*cblas_dgemm)(int order, int transpose_a, int transpose_b, int m, int n, int k,
                        double alpha, const double *a, int a_stride, const double *b, int b_stride,
                        double beta, double *c, int c_stride);
    void (*cblas_dtrsm)(int order, int side, int triangle, int transpose, int diagonal, int m,
                        int n, double alpha, const double *a, int a_stride, double *b,
                        int b_stride);
    void (*dpotrf_)(const char *triangle, const int *n, double *a, const int *stride, int *info);
};

#define BIND(name) (blas->name = (__typeof__(blas->name))os_library_function(library, #name, err))

Blas *blas_open(Arena *arena, Error *err)
{
    Blas *blas = NEW(arena, Blas, 1);
    SharedLibrary *library = os_find_library("openblas", "0", err);
    if (library && BIND(openblas_set_num_threads) && BIND(cblas_ssyrk) && BIND(cblas_dgemm) &&
        BIND(cblas_dtrsm) && BIND(dpotrf_))
        return blas;
    error_prefix(
        err,
        "--calibrate needs OpenBLAS, as from 'apt install libopenblas0' or conda's libopenblas");
    return NULL;
}

void blas_use_threads(const Blas *blas, int threads)
{
    blas->openblas_set_num_threads(threads);
}

void add_outer_products(const Blas *blas, const float *x, int64_t rows, int64_t size, float *sums)
{
    blas->cblas_ssyrk(ROW_MAJOR, LOWER, TRANSPOSED, (int)size, (int)rows, 1, x, (int)size, 1, sums,
                      (int)size);
}

bool cholesky(const Blas *blas, double *matrix, int64_t size)
{
    int n = (int)size, info;
    /* LAPACK goes by columns, so its upper triangle is our lower one. */
    blas->dpotrf_("U", &n, matrix, &n, &info);
    return info == 0;
}

void solve_transposed(const Blas *blas, const double *lower, int64_t size, double *x,
                      int64_t columns)
{
    blas->cblas_dtrsm(ROW_MAJOR, LEFT, LOWER, TRANSPOSED, NON_UNIT, (int)size, (int)columns, 1,
                      lower, (int)size, x, (int)columns);
}

void multiply_transposed(const Blas *blas, Submatrix a, Submatrix b, int64_t rows, double *out)
{
    blas->cblas_dgemm(ROW_MAJOR, TRANSPOSED, AS_IS, (int)a.columns, (int)b.columns, (int)rows, 1,
                      a.first, (int)a.stride, b.first, (int)b.stride, 0, out, (int)b.columns);
}
