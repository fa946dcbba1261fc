sources += files(
  'fp8_cache.c',
  'last_token_logits.c',
  'static_cache.c',
)
