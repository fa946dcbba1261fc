sources += files(
  'check.c',
  'dim.c',
  'edit.c',
  'ir.c',
  'key.c',
  'op.c',
)
