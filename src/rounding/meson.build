sources += files(
  'bounds.c',
  'match.c',
  'rows.c',
  'stored.c',
)
