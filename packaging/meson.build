core_deps = [threads_dep, dependency('dl')] + interpose_deps
core_settings = {
  'cpp_args': core_args,
  'include_directories': [public_includes, private_includes],
  'dependencies': core_deps,
  'gnu_symbol_visibility': 'inlineshidden',
}
core_objects = [
  hook_objects['site_handler'],
  static_library(
    'core', lib_sources, interpose_sources, cache_sources,
    kwargs: core_settings,
    pic: true,
    build_by_default: false,
  ).extract_all_objects(recursive: false),
]

if get_option('default_library') != 'shared'
  memfeed_lib = static_library(
    'memfeed', no_symbols_sources,
    objects: core_objects,
    kwargs: core_settings,
    pic: true,
    install: true,
  )
endif
if get_option('default_library') != 'static'
  memfeed_lib = shared_library(
    'memfeed',
    objects: [core_objects, hook_objects['symbols']],
    dependencies: core_deps,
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
)
