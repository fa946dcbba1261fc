sources += files(
  'arena.c',
  'buffer.c',
  'error.c',
  'glob.c',
  'map.c',
  'text.c',
)
