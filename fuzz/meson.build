# libFuzzer starts only if some code reports coverage. For a real search, run.sh instruments it all.
fuzz_sources = {'wire': [], 'text': files('../tests/unit/text.c'), 'external': []}
foreach name, more : fuzz_sources
  executable(
    name, name + '.c', 'harness.c', more, dependencies: core,
    c_args: '-fsanitize=fuzzer-no-link', link_args: '-fsanitize=fuzzer',
  )
endforeach
