sources += files(
  'kernel_fusion.c',
  'router.c',
  'router_respell.c',
  'split_k.c',
  'unfuse.c',
)
