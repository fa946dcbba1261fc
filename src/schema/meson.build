sources += files(
  'release.c',
  'schema.c',
)
