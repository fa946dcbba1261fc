# run.sh gives the flags that instrument the whole build.
fuzz_sources = {'wire': [], 'text': files('../tests/unit/text.c'), 'external': []}
foreach name, more : fuzz_sources
  executable(name, name + '.c', 'harness.c', more, dependencies: core, link_args: '-fsanitize=fuzzer')
endforeach
