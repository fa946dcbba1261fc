sources += files(
  'arena.c',
  'buffer.c',
  'error.c',
  'json.c',
  'map.c',
  'os.c',
  'path.c',
  'text.c',
)
