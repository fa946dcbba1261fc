sources += files(
  'cache_sizes.c',
  'flow.c',
  'projection.c',
  'router.c',
)
