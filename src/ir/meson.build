sources += files(
  'check.c',
  'classify.c',
  'conform.c',
  'dim.c',
  'edit.c',
  'inline.c',
  'ir.c',
  'key.c',
  'op.c',
  'print.c',
)
