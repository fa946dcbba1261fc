sources += files(
  'folding.c',
  'no_ops.c',
  'stack_slices.c',
  'sweep.c',
)
