# The cases of test/system, judged by RDMA writes on Soft-RoCE. Each kernel boots once.
guest_tests = executable('guest-tests', dependencies: [system_cases_dep, verbs_pins_dep])
guest_bss_library = shared_module('bss', '../system/libraries/bss.c')
foreach kernel : ['6.1', '6.12']
  test(
    'faults-' + kernel, find_program('../../tools/guest'),
    args: ['--kernel', kernel, files('run'), guest_tests],
    depends: guest_bss_library,
    protocol: 'tap',
    suite: 'guest',
    timeout: 900,
    is_parallel: false,
  )
endforeach
