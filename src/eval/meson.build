sources += files(
  'arithmetic.c',
  'array.c',
  'elementwise.c',
  'evaluate.c',
  'movement.c',
  'scalar.c',
)
