sources += files(
  'conversation.c',
  'scenarios.c',
  'trial.c',
  'verify.c',
)
