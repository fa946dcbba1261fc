sources += files(
  'generation.c',
  'model_run.c',
  'scenarios.c',
  'tolerance.c',
  'verify.c',
)
