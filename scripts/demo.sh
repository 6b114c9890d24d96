#!/usr/bin/env bash
# Kills a controller while make runs, and retries. It needs fencepost on PATH.
set -eu
unset MAKEFLAGS MFLAGS MAKELEVEL FENCEPOST_STORE
dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT
cd "$dir"
exec 2>&1

# The build lasts for as long as the file "busy" exists.
cat >Makefile <<'MAKEFILE'
all:
	@echo "  [make] epoch $$FENCEPOST_EPOCH: building"; touch started
	@while [ -e busy ]; do sleep 0.1; done
	@echo "  [make] epoch $$FENCEPOST_EPOCH: done"
MAKEFILE
touch busy

say() { printf '\n# %s\n' "$1"; }
show() {
	echo "\$ $*"
	"$@" || echo "exit status $?"
}

say "Start a build, and kill its controller while make runs."
echo '$ fencepost attempt run --run-id build -- make &'
fencepost attempt run --run-id build -- make &
until [ -e started ]; do
	kill -0 $!
	sleep 0.1
done
disown
show kill -9 $!

say "make can still write, so a retry starts nothing."
show fencepost attempt run --run-id build -- make

say "A retry that waits starts as epoch 2, once epoch 1 is fenced."
(sleep 1 && rm -f busy) &
show fencepost attempt run --run-id build --wait 5m -- make

say "Each attempt has its exit status and its proof on record."
show fencepost attempt list
