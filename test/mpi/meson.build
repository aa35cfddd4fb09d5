# tools/mpi-matrix runs all of these, and builds them for other MPI libraries too.
openmpi_dep = dependency('ompi-c', required: false, disabler: true, include_type: 'system')
mpich_dep = dependency('mpich', required: false, disabler: true, include_type: 'system')

mpi_messages = executable(
  'messages-openmpi4', 'messages.c',
  dependencies: [openmpi_dep, registrations_dep],
)
executable('pingpong-openmpi4', 'pingpong.c', dependencies: openmpi_dep)

madness_deps = [mpich_dep, threads_dep]
foreach name : ['MADtensor', 'MADmisc', 'MADworld', 'lapack', 'blas']
  madness_deps += cpp.find_library(name, required: false, disabler: true)
endforeach
executable(
  'madness-mpich', 'madness.cpp',
  dependencies: madness_deps,
  cpp_args: ['-DMPICH_SKIP_MPICXX', cpp.get_supported_arguments('-Wno-maybe-uninitialized')],
  override_options: ['cpp_std=c++17', 'optimization=1', 'debug=false'],
  build_by_default: false,
)

if is_disabler(mpi_messages) or is_disabler(verbs_preload) or is_disabler(memfeed_command)
  test('Open MPI', find_program('sh'), args: ['-c', 'exit 77'], suite: 'guest')
else
  test(
    'Open MPI', run_in_guest,
    args: [files('messages'), 'openmpi4-ucx', 'openmpi4-ofi'],
    env: {'build': meson.project_build_root(), 'modes': 'memfeed'},
    depends: [mpi_messages, verbs_preload, memfeed_command],
    suite: 'guest',
    is_parallel: false,  # Its ranks poll.
    timeout: 600,
  )
endif
