command_sources = files(
  'console.c',
  'main.c',
)
