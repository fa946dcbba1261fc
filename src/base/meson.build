sources += files(
  'arena.c',
  'buffer.c',
  'error.c',
  'json.c',
  'json_parse.c',
  'map.c',
  'text.c',
)
