sources += files(
  'call.c',
  'element_types.c',
  'elements.c',
  'infer.c',
  'rules.c',
)
