protobuf_c = dependency('libprotobuf-c', include_type: 'system')
generated = custom_target(
  input: 'onnx.proto',
  output: ['onnx.pb-c.c', 'onnx.pb-c.h'],
  command: [find_program('protoc-c'), '--c_out=@OUTDIR@', '-I@CURRENT_SOURCE_DIR@', '@INPUT@'],
)
schema = declare_dependency(
  link_with: static_library('schema', generated, dependencies: protobuf_c, c_args: '-w'),
  sources: generated[1],
  include_directories: include_directories('.', is_system: true),
  dependencies: protobuf_c,
)
