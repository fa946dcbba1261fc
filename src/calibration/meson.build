sources += files(
  'blas.c',
  'factor.c',
  'feedback.c',
  'statistics.c',
)
