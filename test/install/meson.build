# Each installs this build somewhere else, and uses it there as a user would.
foreach way : ['pkg-config', 'static', 'cmake', 'command', 'python', 'headers', 'inline', 'exports',
               'abi', 'subproject']
  test(way, find_program('run'), args: [way, meson.project_build_root()], depends: memfeed_lib,
       suite: 'install', timeout: 600)
endforeach

# Only so that clang-tidy knows how to read it.
executable('inline', 'inline.c', dependencies: memfeed_dep, override_options: ['optimization=2'],
           build_by_default: false)
