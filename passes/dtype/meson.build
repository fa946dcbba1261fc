sources += files(
  'choose.c',
  'constants.c',
  'dtype.c',
  'exclude.c',
  'growth.c',
  'norms.c',
  'numbers.c',
  'retype.c',
)
