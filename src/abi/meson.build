sources += files(
  'dtype.c',
  'format.c',
)
