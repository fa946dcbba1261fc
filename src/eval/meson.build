sources += files(
  'arithmetic.c',
  'array.c',
  'evaluate.c',
  'movement.c',
)
