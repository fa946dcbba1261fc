project(
  'rewrite', 'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=c11', 'buildtype=debugoptimized', 'warning_level=3'],
)

cc = meson.get_compiler('c')
system = host_machine.system()
system_arguments = {
  # Microsoft's printf rounds ties upwards.
  'windows': ['-D_WIN32_WINNT=0x0A00', '-D_USE_MATH_DEFINES', '-D__USE_MINGW_ANSI_STDIO=1'],
  'darwin': ['-D_DARWIN_C_SOURCE'],
}
add_project_arguments(
  system_arguments.get(system, ['-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64']),
  '-DPROJECT_VERSION="@0@"'.format(meson.project_version()),
  # Results must not depend on whether the processor fuses a multiply and an add.
  '-ffp-contract=off',
  cc.get_supported_arguments(
    '-Wconversion', '-Wshadow', '-Wformat=2', '-Wmissing-prototypes', '-Wstrict-prototypes', '-Wvla',
    # Enumerations are how C names a number.
    '-Wno-enum-float-conversion',
  ),
  get_option('portable') ? ['-DPORTABLE'] : [],
  language: 'c',
)

subdir('proto')

math = cc.find_library('m', required: false)
dependencies = [
  schema,
  dependency('libcjson', include_type: 'system'),
  dependency('popt', include_type: 'system'),
  dependency('libutf8proc', include_type: 'system'),
  dependency('libxxhash', include_type: 'system').partial_dependency(compile_args: true),
  math,
]
if system == 'windows'
  # The main thread's stack is as large as on Linux.
  dependencies += declare_dependency(link_args: ['-lshell32', '-Wl,--stack,8388608'])
else
  dependencies += [dependency('threads'), dependency('dl')]
endif

sources = []
subdir('passes')
subdir('passes/attention')
subdir('passes/clean_up')
subdir('passes/deploy')
subdir('passes/dtype')
subdir('passes/fuse')
subdir('passes/guard')
subdir('passes/hybrid')
subdir('passes/inline')
subdir('passes/layout')
subdir('passes/lower')
subdir('passes/moe')
subdir('passes/own_ops')
subdir('passes/quantize')
subdir('src/abi')
subdir('src/attention')
subdir('src/base')
subdir('src/calibration')
subdir('src/cli')
subdir('src/diff')
subdir('src/engine')
subdir('src/eval')
subdir('src/files')
subdir('src/genai')
subdir('src/io')
subdir('src/ir')
subdir('src/job')
subdir('src/measure')
subdir('src/model')
subdir('src/os')
subdir('src/quant')
subdir('src/report')
subdir('src/rounding')
subdir('src/runtime')
subdir('src/schema')
subdir('src/shapes')
subdir('src/survey')
subdir('src/target')
subdir('src/text')
subdir('src/verify')
subdir('src/weights')

# The command and the tests link this statically. librewrite is made of it too.
includes = include_directories('.', 'include', 'src')
core_library = static_library(
  'core', sources, include_directories: includes, dependencies: dependencies,
  gnu_symbol_visibility: 'hidden',
)
core = declare_dependency(
  link_with: core_library, include_directories: includes, dependencies: dependencies,
)

# `verify` finds the operator library through the run path, and on Windows beside the command.
origin = system == 'darwin' ? '@loader_path' : '$ORIGIN'
if get_option('wheel')
  python = import('python').find_installation(pure: false)
  bin_folder = python.get_install_dir() / 'onnx_rewrite'
  library_folder = bin_folder
  run_path = origin
else
  bin_folder = get_option('bindir')
  library_folder = get_option(system == 'windows' ? 'bindir' : 'libdir')
  run_path = origin / '..' / library_folder
endif
run_paths = system == 'windows' ? {} : {'build_rpath': origin / 'kernels', 'install_rpath': run_path}
rewrite = executable(
  'rewrite', command_sources, dependencies: core, install: true, install_dir: bin_folder,
  kwargs: run_paths,
)

if not get_option('wheel')
  # The linker takes from the archive only what the API needs, and exports nothing of it.
  librewrite = shared_library(
    'rewrite', api_source, c_args: '-DREWRITE_EXPORTS', dependencies: core,
    gnu_symbol_visibility: 'hidden', link_args: system == 'linux' ? '-Wl,--exclude-libs,ALL' : [],
    soversion: '0', build_rpath: origin / 'kernels', install: true, install_rpath: origin,
  )
  install_headers('include/rewrite.h')
  import('pkgconfig').generate(
    name: 'rewrite', description: 'Rewrites transformer ONNX exports for ONNX Runtime',
    libraries: ['-L${libdir}', '-lrewrite'],
  )
endif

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
