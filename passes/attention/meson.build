sources += files(
  'gqa_emit.c',
  'gqa_plan.c',
  'left_padding.c',
  'pack_qkv.c',
  'qk_norm.c',
)
