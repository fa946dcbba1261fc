sources += files(
  'bounds.c',
  'dynamic.c',
  'match.c',
  'rows.c',
  'stored.c',
)
