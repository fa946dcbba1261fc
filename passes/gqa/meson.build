sources += files(
  'emit.c',
  'padding.c',
  'plan.c',
)
