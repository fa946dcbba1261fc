sources += files(
  'assign.c',
  'budget.c',
  'calibrated.c',
  'candidates.c',
  'emit.c',
  'encodings.c',
  'existing.c',
  'formats.c',
  'lookups.c',
  'quantize.c',
  'report.c',
  'scaling.c',
)
