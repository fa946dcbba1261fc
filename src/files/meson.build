sources += files(
  'destination.c',
  'folder.c',
  'permissions.c',
  'scratch.c',
  'temporary.c',
  'write.c',
)
