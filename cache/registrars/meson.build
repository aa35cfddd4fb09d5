# Each registrar is a library of its own, so that the core depends on no device's library.
foreach kind : ['verbs', 'uring']
  device_dep = get_variable(kind + '_dep')
  name = 'memfeed-' + kind
  if is_disabler(device_dep)
    set_variable('memfeed_@0@_dep'.format(kind), disabler())
    continue
  endif
  registrar_lib = library(
    name, kind + '.cpp',
    dependencies: [memfeed_dep, device_dep],
    cpp_args: no_cxx_runtime,
    gnu_symbol_visibility: 'inlineshidden',
    link_args: ['-Wl,--version-script=' + meson.current_source_dir() / kind + '.map'],
    link_depends: kind + '.map',
    link_language: 'c',
    version: meson.project_version(),
    install: true,
    install_rpath: '$ORIGIN',
  )
  pkgconfig.generate(
    registrar_lib,
    description: 'The memfeed registration cache for ' + device_dep.name(),
    requires: ['memfeed', device_dep],
  )
  registrar_dep = declare_dependency(
    link_with: registrar_lib,
    dependencies: [memfeed_dep, device_dep],
  )
  meson.override_dependency(name, registrar_dep)
  set_variable('memfeed_@0@_dep'.format(kind), registrar_dep)
endforeach
