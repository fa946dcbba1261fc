sources += files(
  'compare.c',
  'convert.c',
  'family.c',
  'rearrange.c',
  'reshape.c',
  'sample.c',
  'scale.c',
  'store.c',
  'tensor.c',
  'tiles.c',
  'transpose.c',
  'x86.c',
)
