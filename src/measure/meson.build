sources += files(
  'bench.c',
  'measure.c',
  'moments.c',
  'sensitivity.c',
  'sites.c',
  'workload.c',
  'yardstick.c',
)
