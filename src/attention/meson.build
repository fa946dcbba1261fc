sources += files(
  'decoder.c',
  'find.c',
  'layer.c',
  'mask.c',
  'mixing.c',
  'padding.c',
  'program.c',
  'qkv_source.c',
  'rope.c',
  'token_axes.c',
  'tokenwise.c',
  'trace.c',
)
