sources += files(
  'conversation.c',
  'library.c',
  'runtime.c',
  'scenarios.c',
  'trial.c',
  'verify.c',
)
