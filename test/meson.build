if get_option('tests')
  subdir('support')
  subdir('unit')
  subdir('system')
  subdir('guest')
endif
if get_option('benchmarks')
  subdir('bench')
endif
