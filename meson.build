project(
  'rewrite', 'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=c11', 'buildtype=debugoptimized', 'warning_level=3'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64',
  '-DPROJECT_VERSION="@0@"'.format(meson.project_version()),
  # Results must not depend on whether the processor fuses a multiply and an add.
  '-ffp-contract=off',
  cc.get_supported_arguments(
    '-Wconversion', '-Wshadow', '-Wformat=2', '-Wmissing-prototypes', '-Wstrict-prototypes', '-Wvla',
    '-Wno-missing-field-initializers',
  ),
  get_option('portable') ? ['-DPORTABLE'] : [],
  language: 'c',
)

subdir('proto')

dependencies = [
  schema,
  dependency('libcjson', include_type: 'system'),
  dependency('libutf8proc', include_type: 'system'),
  dependency('libxxhash', include_type: 'system').partial_dependency(compile_args: true),
  dependency('threads'),
  dependency('dl'),
  cc.find_library('m'),
]

sources = files(
  'passes/activations.c',
  'passes/clean_up/folding.c',
  'passes/clean_up/no_ops.c',
  'passes/clean_up/sweep.c',
  'passes/dtype/choose.c',
  'passes/dtype/convert.c',
  'passes/fold_initializers.c',
  'passes/fp8_cache.c',
  'passes/gqa/emit.c',
  'passes/gqa/padding.c',
  'passes/gqa/plan.c',
  'passes/last_token.c',
  'passes/lower/attention.c',
  'passes/lower/lower.c',
  'passes/lower/quantized.c',
  'passes/lower/simple.c',
  'passes/norms.c',
  'passes/pack_qkv.c',
  'passes/pipeline.c',
  'passes/qk_norm.c',
  'passes/quantize.c',
  'passes/router/respell.c',
  'passes/router/take.c',
  'passes/share_weights.c',
  'passes/skip_norm.c',
  'passes/split_k.c',
  'passes/static_cache.c',
  'passes/transposed_matmul.c',
  'passes/unflatten_gemm.c',
  'src/analysis/array.c',
  'src/analysis/attention.c',
  'src/analysis/call.c',
  'src/analysis/decoder.c',
  'src/analysis/elements.c',
  'src/analysis/evaluate.c',
  'src/analysis/evaluate_arithmetic.c',
  'src/analysis/evaluate_movement.c',
  'src/analysis/feed.c',
  'src/analysis/flow.c',
  'src/analysis/inventory.c',
  'src/analysis/layer.c',
  'src/analysis/layering.c',
  'src/analysis/mask.c',
  'src/analysis/outline.c',
  'src/analysis/program.c',
  'src/analysis/projection.c',
  'src/analysis/rotary.c',
  'src/analysis/router.c',
  'src/analysis/shape_rules.c',
  'src/analysis/shapes.c',
  'src/analysis/tokenwise.c',
  'src/analysis/trace.c',
  'src/base/arena.c',
  'src/base/buffer.c',
  'src/base/error.c',
  'src/base/json.c',
  'src/base/map.c',
  'src/base/os.c',
  'src/base/path.c',
  'src/base/text.c',
  'src/cli/commands.c',
  'src/cli/compare.c',
  'src/cli/config.c',
  'src/cli/console.c',
  'src/cli/hint.c',
  'src/cli/inspect.c',
  'src/cli/list.c',
  'src/cli/options.c',
  'src/cli/rewrite.c',
  'src/cli/side_file.c',
  'src/cli/targeting.c',
  'src/diff/align.c',
  'src/diff/catalog.c',
  'src/diff/changes.c',
  'src/diff/diff.c',
  'src/diff/interface.c',
  'src/diff/weights.c',
  'src/engine/build.c',
  'src/engine/ledger.c',
  'src/engine/opset.c',
  'src/engine/pattern.c',
  'src/engine/pipeline.c',
  'src/engine/rewriter.c',
  'src/io/cursor.c',
  'src/io/destination.c',
  'src/io/equal.c',
  'src/io/export.c',
  'src/io/external.c',
  'src/io/folder.c',
  'src/io/import.c',
  'src/io/limits.c',
  'src/io/lookalike.c',
  'src/io/payload.c',
  'src/io/print.c',
  'src/io/read.c',
  'src/io/scan.c',
  'src/io/splice.c',
  'src/io/temporary.c',
  'src/io/wire.c',
  'src/io/write.c',
  'src/ir/check.c',
  'src/ir/dim.c',
  'src/ir/edit.c',
  'src/ir/ir.c',
  'src/ir/key.c',
  'src/ir/op.c',
  'src/report/changes.c',
  'src/report/drawing.c',
  'src/report/findings.c',
  'src/report/html.c',
  'src/report/inspection.c',
  'src/report/phrases.c',
  'src/report/record.c',
  'src/report/summary.c',
  'src/target/file.c',
  'src/target/needs.c',
  'src/target/table.c',
  'src/verify/conversation.c',
  'src/verify/library.c',
  'src/verify/runtime.c',
  'src/verify/scenarios.c',
  'src/verify/trial.c',
  'src/verify/verify.c',
  'src/weights/bits.c',
  'src/weights/blocks.c',
  'src/weights/compare.c',
  'src/weights/convert.c',
  'src/weights/dtype.c',
  'src/weights/family.c',
  'src/weights/format.c',
  'src/weights/grid.c',
  'src/weights/quantize.c',
  'src/weights/rearrange.c',
  'src/weights/repack.c',
  'src/weights/source.c',
  'src/weights/store.c',
  'src/weights/tensor.c',
  'src/weights/terms.c',
  'src/weights/tiles.c',
  'src/weights/transpose.c',
  'src/weights/x86.c',
)

includes = include_directories('src', 'passes')
core = declare_dependency(
  link_with: static_library('core', sources, include_directories: includes, dependencies: dependencies),
  include_directories: includes,
  dependencies: dependencies,
)

# `verify` finds the operator library through the run path.
if get_option('wheel')
  python = import('python').find_installation(pure: false)
  bin_folder = python.get_install_dir() / 'onnx_rewrite'
  library_folder = bin_folder
  run_path = '$ORIGIN'
else
  bin_folder = get_option('bindir')
  library_folder = get_option('libdir')
  run_path = '$ORIGIN/..' / library_folder
endif
rewrite = executable(
  'rewrite', 'src/main.c', dependencies: core, build_rpath: '$ORIGIN/kernels',
  install: true, install_dir: bin_folder, install_rpath: run_path,
)

subdir('kernels')
subdir('packaging')
if has_cuda
  subdir('bench')
endif

if get_option('fuzz')
  subdir('fuzz')
endif

cmocka = dependency('cmocka', required: false)
if cmocka.found() and not get_option('wheel')
  subdir('tests')
endif
