# spin checks the lock-free protocols. Each model must hold as it is, and must fail without each of
# the steps listed here. The cache's is searched in parts, since all at once takes minutes.
verify = find_program('verify')
models = {
  'ring': {
    'arguments': files('ring.pml'),
    'needs': ['comparing', 'helping', 'second-look-at-head', 'overrun-check', 'look-before-sleep'],
  },
  'two-changes': {
    'arguments': [files('cache.pml'), '-DUSERS=1', '-DCHANGES=2', '-DEVICTS=0', '-DBUFFERED=0'],
    'needs': [
      'first-publication', 'second-publication', 'second-filter-look', 'rearming', 'reading-flag',
      'watching-first', 'dooming', 'marking-last',
    ],
  },
  'change-and-eviction': {
    'arguments': [files('cache.pml'), '-DUSERS=1', '-DCHANGES=1', '-DEVICTS=1', '-DBUFFERED=1'],
    'needs': ['second-look', 'first-barrier', 'second-barrier', 'recount'],
  },
  'two-holders': {
    'arguments': [files('cache.pml'), '-DUSERS=2', '-DCHANGES=0', '-DEVICTS=1', '-DBUFFERED=1'],
    'needs': [],
  },
}

foreach name, model : models
  test(name, verify, args: model['arguments'], suite: 'model', timeout: 300)
  foreach step : model['needs']
    test(
      name + '-needs-' + step, verify,
      args: [model['arguments'], '-DWITHOUT_' + step.underscorify().to_upper()],
      suite: 'model',
      timeout: 300,
    )
  endforeach
endforeach
