sources += files(
  'align.c',
  'catalog.c',
  'changes.c',
  'describe.c',
  'diff.c',
  'lines.c',
  'operands.c',
  'unmodelled.c',
  'weights.c',
)
