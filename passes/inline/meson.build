sources += files(
  'first_call.c',
  'functions.c',
  'merged.c',
  'pairing.c',
)
