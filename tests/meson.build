harness = declare_dependency(
  link_with: static_library('harness', 'unit/harness.c', 'unit/text.c', dependencies: [core, cmocka]),
  dependencies: [core, cmocka],
)

foreach module : [
  'arena', 'dim', 'edit', 'glob', 'half', 'map', 'onnx_text', 'path', 'pattern', 'read',
  'rearrange', 'text', 'transpose',
]
  name = 'test_' + module
  test(module, executable(name, 'unit' / name + '.c', dependencies: harness), suite: 'unit')
endforeach

test(
  'api', executable('test_api', 'unit/test_api.c', dependencies: harness),
  args: files('../examples/tiny.onnx'), suite: 'unit',
)

foreach module : ['kernels', 'plans']
  name = 'test_' + module
  test(
    module, executable(name, 'unit' / name + '.c', dependencies: [host_kernels, cmocka]),
    suite: 'unit',
  )
endforeach

runner = executable('test_passes', 'unit/test_passes.c', dependencies: harness)
foreach pass : run_command('ls', meson.current_source_dir() / 'passes', check: true).stdout().split()
  test(pass, runner, args: meson.current_source_dir() / 'passes' / pass, suite: 'passes')
endforeach

ort_headers = meson.project_source_root() / '.deps/include/onnxruntime/core/session'
if import('fs').is_file(ort_headers / 'onnxruntime_c_api.h') and not meson.is_cross_build()
  ort_api = executable(
    'ort_api', 'unit/ort_api.c', include_directories: includes, c_args: ['-isystem', ort_headers],
  )
  test('ort_api', ort_api, suite: 'unit')
endif
