sources += files(
  'audit.c',
  'build.c',
  'exclusions.c',
  'ledger.c',
  'opset.c',
  'pattern.c',
  'pipeline.c',
  'rewriter.c',
  'upgrades.c',
)
