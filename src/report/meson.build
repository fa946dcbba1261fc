sources += files(
  'changes.c',
  'drawing.c',
  'explanation.c',
  'findings.c',
  'html.c',
  'inspection.c',
  'phrases.c',
  'record.c',
  'summary.c',
)
