sources += files(
  'activations.c',
  'attention.c',
  'fused_matmul.c',
  'gqa.c',
  'lower.c',
  'ms_quantizers.c',
  'norms.c',
  'quantized.c',
  'rope.c',
  'scatter.c',
  'sdpa.c',
  'unread_inputs.c',
)
