sources += files(
  'attention.c',
  'core.c',
  'gqa.c',
  'lower.c',
  'quantized.c',
  'rope.c',
  'scatter.c',
  'simple.c',
  'unread_inputs.c',
)
