test(
  'settings-page', find_program('settings.sh'),
  args: [
    executable('settings-table', 'settings_table.c', dependencies: memfeed_dep),
    files('../../docs/settings.md'),
  ],
  suite: 'docs',
)
