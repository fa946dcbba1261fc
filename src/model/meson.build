sources += files(
  'constant.c',
  'flow.c',
  'lookup.c',
  'matrix.c',
  'projection.c',
  'router.c',
  'states.c',
  'typing.c',
  'weight.c',
)
