sources += files(
  'library.c',
  'session.c',
)
