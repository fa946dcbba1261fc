sources += files(
  'audit.c',
  'build.c',
  'exclusions.c',
  'expose.c',
  'ledger.c',
  'lowerable.c',
  'opset.c',
  'pattern.c',
  'pipeline.c',
  'retype.c',
  'rewriter.c',
  'upgrades.c',
)
