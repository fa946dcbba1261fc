sources += files(
  'gathered.c',
  'moe.c',
  'routing.c',
)
