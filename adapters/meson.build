# The adapters use the public headers only, and no C++ library.
adapter_args = no_cxx_runtime + ['-fno-threadsafe-statics', '-fno-plt']
adapter_settings = {
  'include_directories': private_includes,
  'gnu_symbol_visibility': 'inlineshidden',
  'link_language': 'c',
  'install': true,
  'install_rpath': '$ORIGIN',
}
# Other libraries keep pointers into them.
adapter_link_args = ['-Wl,-z,nodelete']
version_script = '-Wl,--version-script=' + meson.current_source_dir() / '@0@/versions.map'
dl_dep = cpp.find_library('dl', required: false)

verbs_headers_dep = verbs_dep.partial_dependency(compile_args: true, includes: true)
verbs_preload = disabler()
# It relies on glibc's loader, and on a tail call into another library, which PowerPC lacks.
has_glibc = cpp.has_header('gnu/libc-version.h')
if has_glibc and host_machine.cpu_family() in ['x86_64', 'aarch64']
  verbs_preload = shared_library(
    'memfeed-verbs-preload',
    'verbs/dlsym.cpp', 'verbs/domains.cpp', 'verbs/keys.cpp', 'verbs/next.cpp',
    'verbs/preload.cpp', 'verbs/stand_ins.cpp',
    dependencies: [memfeed_dep, threads_dep, dl_dep, verbs_headers_dep],
    # dlsym.cpp needs its tail calls in every kind of build.
    override_options: ['optimization=2', 'b_sanitize=none'],
    cpp_args: adapter_args,
    link_args: adapter_link_args + version_script.format('verbs'),
    link_depends: 'verbs/versions.map',
    kwargs: adapter_settings,
  )
endif

memfeed_libfabric_dep = disabler()
libfabric_dep = dependency('libfabric', version: '>= 1.17', required: get_option('libfabric'))
if libfabric_dep.found()
  libfabric_monitor = library(
    'memfeed-libfabric', 'libfabric/monitor.cpp',
    dependencies: [memfeed_dep, libfabric_dep, threads_dep],
    cpp_args: adapter_args,
    link_args: adapter_link_args + version_script.format('libfabric'),
    link_depends: 'libfabric/versions.map',
    version: meson.project_version(),
    kwargs: adapter_settings,
  )
  pkgconfig.generate(
    libfabric_monitor,
    description: 'memfeed as the memory monitor of libfabric',
    requires: ['memfeed', libfabric_dep],
  )
  memfeed_libfabric_dep = declare_dependency(
    link_with: libfabric_monitor,
    dependencies: [memfeed_dep, libfabric_dep],
  )
  meson.override_dependency('memfeed-libfabric', memfeed_libfabric_dep)
endif
