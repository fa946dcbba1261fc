sources += files(
  'activations.c',
  'norms.c',
  'skip_norm.c',
  'unflatten_gemm.c',
)
