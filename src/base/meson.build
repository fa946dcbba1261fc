sources += files(
  'arena.c',
  'buffer.c',
  'error.c',
  'json.c',
  'map.c',
  'text.c',
  'text_file.c',
)
