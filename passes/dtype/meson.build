sources += files(
  'choose.c',
  'constants.c',
  'dtype.c',
  'exclude.c',
  'numbers.c',
  'retype.c',
)
