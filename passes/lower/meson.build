sources += files(
  'attention.c',
  'core.c',
  'gqa.c',
  'lower.c',
  'quantized.c',
  'rotation.c',
  'scatter.c',
  'simple.c',
  'unread_inputs.c',
)
