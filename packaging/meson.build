if get_option('wheel')
  python.install_sources(
    'onnx_rewrite/__init__.py', 'onnx_rewrite/_commands.py', 'onnx_rewrite/_options.py',
    'onnx_rewrite/py.typed', subdir: 'onnx_rewrite',
  )
endif

# A wheel's data is unpacked at the root of the environment.
share = get_option('datadir') / (get_option('wheel') ? 'share' : '')
if system != 'windows' and meson.can_run_host_binaries()
  custom_target(
    output: 'rewrite', command: [rewrite, '--completion'], capture: true,
    install: true, install_dir: share / 'bash-completion/completions',
  )
  custom_target(
    output: 'rewrite.1', command: [rewrite, '--manual'], capture: true,
    install: true, install_dir: share / 'man/man1',
  )
endif
