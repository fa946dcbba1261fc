sources += files(
  'router.c',
  'router_respell.c',
  'split_k.c',
)
