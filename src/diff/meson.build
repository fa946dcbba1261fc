sources += files(
  'align.c',
  'catalog.c',
  'changes.c',
  'diff.c',
  'interface.c',
  'weights.c',
)
