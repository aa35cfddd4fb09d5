core_deps = [threads_dep, cpp.find_library('dl', required: false)]
core_settings = {
  'cpp_args': core_args,
  'include_directories': [public_includes, private_includes],
  'gnu_symbol_visibility': 'inlineshidden',
  # Unoptimised, string_view calls into the C++ runtime.
  'override_options': get_option('optimization') == '3' ? [] : ['optimization=2'],
}
if not cpp.links(
  'alignas(16) __uint128_t word; int main() { return __sync_bool_compare_and_swap(&word, 0, 1); }',
  args: core_args, name: '16-byte compare-and-swap',
)
  lib_sources += files('../lib/wide_swap.cpp')
endif
core_objects = [
  hook_objects['site_handler'],
  static_library(
    'core', lib_sources, interpose_sources, cache_sources,
    dependencies: core_deps,
    kwargs: core_settings,
    pic: true,
    build_by_default: false,
  ).extract_all_objects(recursive: false),
]

if 'static' in library_kinds
  memfeed_archive = static_library(
    'memfeed', archive_sources, site_sources['static'],
    objects: core_objects,
    dependencies: core_deps + [site_deps['static']],
    kwargs: core_settings,
    pic: true,
    install: true,
  )
  memfeed_lib = memfeed_archive
endif
if 'shared' in library_kinds
  memfeed_lib = shared_library(
    'memfeed', site_sources['shared'],
    objects: [core_objects, hook_objects['symbols']],
    dependencies: core_deps + [site_deps['shared']],
    kwargs: core_settings,
    version: meson.project_version(),
    link_language: 'c',
    # Patched sites jump into it for good, and a hook must never wait for the dynamic linker.
    link_args: [
      '-Wl,-z,nodelete', '-Wl,-z,now',
      '-Wl,--version-script=' + meson.current_source_dir() / 'memfeed.map',
    ],
    link_depends: 'memfeed.map',
    install: true,
  )
endif

memfeed_dep = declare_dependency(link_with: memfeed_lib, include_directories: public_includes)
meson.override_dependency('memfeed', memfeed_dep)
pkgconfig.generate(
  memfeed_lib,
  description: 'Tells a process when its pages change, and caches RDMA registrations on that feed',
  # Not as a package, which users of the shared library would then need too.
  libraries_private: archive_decoder != '' ? ['-l' + archive_decoder] : [],
)

cmake_settings = {
  'version': meson.project_version(),
  'libdir': get_option('prefix') / get_option('libdir'),
  'includedir': get_option('prefix') / get_option('includedir'),
  'decoder': archive_decoder,
}
foreach name : ['memfeed-config.cmake', 'memfeed-config-version.cmake']
  configure_file(
    input: 'cmake' / name + '.in',
    output: name,
    configuration: cmake_settings,
    install_dir: get_option('libdir') / 'cmake/memfeed',
  )
endforeach
