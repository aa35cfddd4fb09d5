if host_machine.cpu_family() == 'x86_64'
  # Its name makes memfeed take it for an allocator.
  site_library = shared_library('inline-malloc', 'site_x86_64.S')
  test(
    'registers',
    executable('registers-test', 'registers_test.c', link_with: site_library, dependencies: memfeed_dep),
    suite: 'system',
  )
endif
