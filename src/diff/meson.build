sources += files(
  'align.c',
  'catalog.c',
  'changes.c',
  'diff.c',
  'interface.c',
  'unmodelled.c',
  'weights.c',
)
