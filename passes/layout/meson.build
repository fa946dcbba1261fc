sources += files(
  'fold_initializers.c',
  'share_weights.c',
  'transposed_matmul.c',
)
