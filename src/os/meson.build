sources += files('path.c', 'source.c')

layer = system == 'windows' ? 'windows' : 'posix'
foreach name : ['file', 'folder', 'memory', 'path', 'process', 'program', 'shared_library', 'thread']
  sources += files(layer / name + '.c')
endforeach
if system == 'windows'
  sources += files('windows/win32.c')
endif
