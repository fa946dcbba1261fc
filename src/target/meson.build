sources += files(
  'builtin.c',
  'file.c',
  'capture.c',
  'fpa_intb.c',
  'kernels.c',
  'legacy.c',
  'needs.c',
  'rows.c',
  'support.c',
  'table.c',
)
