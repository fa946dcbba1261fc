sources += files(
  'bits.c',
  'blocks.c',
  'dequantize.c',
  'encoding.c',
  'grid.c',
  'grid_x86.c',
  'nvfp4.c',
  'quantize.c',
  'repack.c',
  'router_terms.c',
  'weighted.c',
  'zero_points.c',
)
