sources += files(
  'destination.c',
  'folder.c',
  'permissions.c',
  'temporary.c',
  'write.c',
)
