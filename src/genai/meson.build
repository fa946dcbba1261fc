sources += files(
  'config.c',
  'driving.c',
  'sharing.c',
)
