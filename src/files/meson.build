sources += files(
  'destination.c',
  'export.c',
  'folder.c',
  'manifest.c',
  'permissions.c',
  'scratch.c',
  'staging.c',
  'temporary.c',
  'write.c',
)
