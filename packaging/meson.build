if get_option('wheel')
  python.install_sources('onnx_rewrite/__init__.py', 'onnx_rewrite/py.typed', subdir: 'onnx_rewrite')
  subdir_done()
endif

install_data(
  'completion.bash', rename: 'rewrite',
  install_dir: get_option('datadir') / 'bash-completion/completions',
)

help2man = find_program('help2man', required: false)
summary('Man page', help2man.found(), bool_yn: true)
if help2man.found()
  custom_target(
    input: 'rewrite.h2m', output: 'rewrite.1',
    command: [help2man, '--no-info', '--include', '@INPUT@', '--output', '@OUTPUT@', rewrite],
    install: true, install_dir: get_option('mandir') / 'man1',
  )
endif
