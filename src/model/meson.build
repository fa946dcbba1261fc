sources += files(
  'calibrated.c',
  'constant.c',
  'flow.c',
  'fp4_lookup.c',
  'guard.c',
  'lookup.c',
  'matrix.c',
  'projection.c',
  'router.c',
  'states.c',
  'typing.c',
  'weight.c',
)
