sources += files(
  'builtin.c',
  'capture.c',
  'file.c',
  'fpa_intb.c',
  'kernels.c',
  'legacy.c',
  'needs.c',
  'rows.c',
  'support.c',
  'table.c',
)
