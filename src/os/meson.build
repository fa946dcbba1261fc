sources += files(
  'file.c',
  'folder.c',
  'glob.c',
  'memory.c',
  'path.c',
  'process.c',
  'program.c',
  'shared_library.c',
  'source.c',
  'thread.c',
)
