sources += files(
  'choose.c',
  'convert.c',
)
