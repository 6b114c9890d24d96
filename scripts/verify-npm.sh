#!/usr/bin/env bash
# Installs the npm tarballs of dist/ in a new project, offline, and uses them there.
# FENCEPOST_TEST_NODE names a second Node for the tests of the library and the launchers.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD

fail() {
	echo "verify-npm: $1" >&2
	exit 1
}

work=$(cd "$(mktemp -d)" && pwd -P)
trap 'rm -rf "$work"' EXIT
second_node=${FENCEPOST_TEST_NODE-}
# A git hook sets variables that name the checkout's own repository.
unset $(git rev-parse --local-env-vars) "${!FENCEPOST_@}" NODE_PATH
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
export npm_config_offline=true npm_config_cache=$work/cache npm_config_audit=false npm_config_fund=false npm_config_update_notifier=false

mkdir -p "$work/a project/vendor"
cd "$work/a project"
cp "$checkout"/dist/*.tgz vendor/
git init -q
echo '{"private":true}' >package.json
# These are the commands of docs/npm.md. A teammate then has only the lock file to go by.
npm install --save-optional ./vendor/*-fencepost-[[:alpha:]]*.tgz
npm install --save-dev ./vendor/*-fencepost-[0-9]*.tgz
npm ci
! grep -q hasInstallScript package-lock.json || fail "a package has an install script"
installed=$(find node_modules -name package.json)
[ $(wc -l <<<"$installed") = 2 ] || fail "expected only the package and its binaries: $installed"

for command in "fencepost version" "fencepost-server --version" "fencepost-etcd version"; do
	npx $command
done
npx fencepost init --agent claude,codex,gemini,copilot,opencode,cursor >/dev/null

cp -R "$checkout/npm/test" test
node --test --test-reporter=spec --test-concurrency=1 test/*.test.mjs
[ -z "$second_node" ] || "$second_node" --test --test-reporter=spec test/launcher.test.mjs test/library.test.mjs

# The example is compiled with no types but the package's own and the compiler's.
mkdir example
cd example
for extension in mts cts ts; do cp ../test/example.mts "example.$extension"; done
tsc=("$checkout/npm/node_modules/.bin/tsc" --strict --target es2022 --skipDefaultLibCheck)
"${tsc[@]}" --module nodenext example.mts example.cts
"${tsc[@]}" --module esnext --moduleResolution bundler --noEmit example.ts
sed 's/ as const//' example.mts >plain.mjs
for program in plain.mjs example.mjs example.cjs; do
	[ "$(node "$program")" = $'held: true\nreleased: true' ] || fail "$program did not do what it should"
done
echo "verify-npm: passed"
