sources += files(
  'file.c',
  'needs.c',
  'table.c',
)
