sources += files(
  'checks.c',
  'guard.c',
)
