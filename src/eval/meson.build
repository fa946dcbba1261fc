sources += files(
  'arithmetic.c',
  'array.c',
  'chain_table.c',
  'elementwise.c',
  'evaluate.c',
  'movement.c',
  'scalar.c',
)
