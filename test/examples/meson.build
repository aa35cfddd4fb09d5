if get_option('examples')
  run_example = find_program('run')
  test('feed-table', run_example, args: ['feed-table', feed_table], suite: 'examples')
  test('uring-copy', run_example, args: ['uring-copy', uring_copy], suite: 'examples')
  test('demo', run_example, args: ['demo', demo], suite: 'examples', timeout: 120)
  test(
    'verbs-ping-pong', run_in_guest,
    args: [run_example.full_path(), 'verbs-ping-pong', verbs_ping_pong],
    suite: 'guest', timeout: 600,
  )
  test(
    'rendezvous', run_in_guest,
    args: [run_example.full_path(), 'rendezvous', rendezvous],
    suite: 'guest', timeout: 600,
  )
  test(
    'demo in the guest', run_in_guest,
    args: [run_example.full_path(), 'demo', demo],
    suite: 'guest', timeout: 600,
  )
endif
