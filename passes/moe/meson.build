sources += files(
  'batched.c',
  'emit.c',
  'experts.c',
  'gathered.c',
  'grouped.c',
  'indexing.c',
  'looped.c',
  'moe.c',
  'routing.c',
  'rows.c',
  'summed.c',
  'unstack.c',
)
