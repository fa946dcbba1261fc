sources += files(
  'existing.c',
  'expose_weights.c',
  'lookups.c',
  'matrix.c',
  'quantize.c',
  'report.c',
)
