/* Prints the table of docs/settings.md from the library's own. */
#include <memfeed/base.h>
#include <stdio.h>

int main(void) {
  memfeed_setting setting = MEMFEED_SETTING_INIT;
  puts("| variable | meaning | values | default |\n|---|---|---|---|");
  for (size_t index = 0; memfeed_get_setting(index, &setting) == 0; ++index)
    printf("| `%s` | %s | %s | %s |\n", setting.name, setting.help, setting.accepts,
           setting.fallback);
  return 0;
}
