sources += files(
  'builtin.c',
  'file.c',
  'kernels.c',
  'needs.c',
  'support.c',
  'table.c',
)
