sources += files(
  'absorb.c',
  'bias_tables.c',
  'gqa_emit.c',
  'gqa_plan.c',
  'left_padding.c',
  'mha.c',
  'mha_bias.c',
  'pack_mha.c',
  'pack_qkv.c',
  'packing.c',
  'qk_norm.c',
)
