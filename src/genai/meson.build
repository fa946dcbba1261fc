sources += files(
  'config.c',
  'driving.c',
)
