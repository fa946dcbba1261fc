sources += files(
  'commands.c',
  'compare.c',
  'config.c',
  'console.c',
  'hint.c',
  'inspect.c',
  'kv_scales.c',
  'list.c',
  'options.c',
  'rewrite.c',
  'side_file.c',
  'targeting.c',
)
