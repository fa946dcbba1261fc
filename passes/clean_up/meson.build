sources += files(
  'folding.c',
  'no_ops.c',
  'sweep.c',
)
