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
