sources += files(
  'cache_sizes.c',
  'constant.c',
  'flow.c',
  'lookup.c',
  'matrix.c',
  'projection.c',
  'router.c',
  'weight.c',
)
