sources += files(
  'file.c',
  'path.c',
  'source.c',
)
