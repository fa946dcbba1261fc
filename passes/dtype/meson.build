sources += files(
  'choose.c',
  'codes.c',
  'constants.c',
  'dtype.c',
  'exclude.c',
  'flags.c',
  'growth.c',
  'norms.c',
  'numbers.c',
  'retype.c',
  'stand_ins.c',
)
