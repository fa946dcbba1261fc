sources += files(
  'candidates.c',
  'emit.c',
  'exclude.c',
  'existing.c',
  'formats.c',
  'lookups.c',
  'quantize.c',
  'report.c',
)
