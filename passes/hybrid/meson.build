sources += files(
  'causal_conv.c',
  'gated_norm.c',
  'linear_attention.c',
)
