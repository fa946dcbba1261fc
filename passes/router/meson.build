sources += files(
  'respell.c',
  'take.c',
)
