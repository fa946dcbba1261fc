sources += files(
  'changes.c',
  'drawing.c',
  'explanation.c',
  'findings.c',
  'html.c',
  'inspection.c',
  'markdown.c',
  'page.c',
  'phrases.c',
  'record.c',
  'section.c',
  'summary.c',
)
