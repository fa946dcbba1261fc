api_source = files('api.c')
sources += api_source + files(
  'compare.c',
  'config.c',
  'gates.c',
  'help.c',
  'inspect.c',
  'job.c',
  'kv_scales.c',
  'list.c',
  'open.c',
  'options.c',
  'rewrite.c',
  'run_reports.c',
  'settings.c',
  'side_file.c',
  'targeting.c',
  'verification.c',
)
