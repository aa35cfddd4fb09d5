#!/bin/bash
# Usage: settings.sh TABLE_PROGRAM PAGE
# Fails unless the page has the table that the program prints. WRITE=1 puts it there.
set -euo pipefail
page=$(sed '/<!-- settings -->/q' "$2" && "$1" && sed -n '/<!-- end -->/,$p' "$2")
[ -z "${WRITE:-}" ] || printf '%s\n' "$page" >"$2"
diff "$2" - <<<"$page" || { echo "Refresh it with: WRITE=1 $0 $*" && exit 1; }
