sources += files(
  'attention.c',
  'lower.c',
  'quantized.c',
  'simple.c',
)
