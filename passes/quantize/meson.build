sources += files(
  'assign.c',
  'candidates.c',
  'emit.c',
  'existing.c',
  'formats.c',
  'lookups.c',
  'quantize.c',
  'report.c',
)
