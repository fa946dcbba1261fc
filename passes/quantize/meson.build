sources += files(
  'existing.c',
  'lookups.c',
  'matrix.c',
  'quantize.c',
  'report.c',
)
