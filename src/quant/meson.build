sources += files(
  'bits.c',
  'blocks.c',
  'grid.c',
  'quantize.c',
  'repack.c',
  'router_terms.c',
  'zero_points.c',
)
