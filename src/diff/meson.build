sources += files(
  'align.c',
  'catalog.c',
  'changes.c',
  'describe.c',
  'diff.c',
  'lines.c',
  'operands.c',
  'roles.c',
  'unmodelled.c',
  'weights.c',
)
