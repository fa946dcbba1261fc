sources += files(
  'compare.c',
  'convert.c',
  'family.c',
  'rearrange.c',
  'reshape.c',
  'sample.c',
  'scale.c',
  'simd.c',
  'store.c',
  'tensor.c',
  'tiles.c',
  'transpose.c',
)
