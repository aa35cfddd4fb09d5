project(
  'memfeed', 'c', 'cpp',
  version: '0.1.0',
  meson_version: '>= 0.61',
  default_options: [
    'c_std=c99', 'cpp_std=c++20', 'buildtype=debugoptimized', 'warning_level=2',
    'default_library=both', 'wrap_mode=nodownload',
  ],
)

cpp = meson.get_compiler('cpp')
if host_machine.system() != 'linux' or cpp.sizeof('void*') != 8
  error('memfeed needs 64-bit Linux')
endif
pkgconfig = import('pkgconfig')
public_includes = include_directories('include')
# Private headers are included by their path from the root, which shows their layer.
private_includes = include_directories('.')

# The libraries live in other people's processes, so they do without the C++ runtime. Its assertions
# call into it, and are turned on by later Mesons, by g++ 15 at -O0, and through -Wp by RPM.
no_cxx_runtime = [
  '-fno-exceptions', '-fno-rtti', '-Wp,-U_GLIBCXX_ASSERTIONS', '-D_GLIBCXX_NO_ASSERTIONS',
]

library_kinds = [get_option('default_library')]
if library_kinds == ['both']
  library_kinds = ['static', 'shared']
endif

threads_dep = dependency('threads')
verbs_dep = dependency('libibverbs', required: get_option('verbs'), disabler: true)
uring_dep = dependency('liburing', version: '>= 2.1', required: get_option('uring'), disabler: true)

install_subdir('include/memfeed', install_dir: get_option('includedir'))

subdir('lib')
subdir('interpose')
subdir('cache')
subdir('packaging')
subdir('cache/registrars')
subdir('adapters')
subdir('cli')
if get_option('examples')
  subdir('examples')
endif
subdir('test')
