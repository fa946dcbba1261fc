sources += files(
  'quantize.c',
)
