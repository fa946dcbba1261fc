if get_option('wheel')
  python.install_sources(
    'onnx_rewrite/__init__.py', 'onnx_rewrite/_commands.py', 'onnx_rewrite/_options.py',
    'onnx_rewrite/py.typed', subdir: 'onnx_rewrite',
  )
endif

if meson.can_run_host_binaries()
  custom_target(
    output: 'rewrite', command: [rewrite, '--completion'], capture: true,
    install: true, install_dir: get_option('datadir') / 'bash-completion/completions',
  )
  custom_target(
    output: 'rewrite.1', command: [rewrite, '--manual'], capture: true,
    install: true, install_dir: get_option('datadir') / 'man/man1',
  )
endif
