#!/usr/bin/env bash
# Checks the format, the types and the lint of every module, for every system, and of the npm package.
set -euo pipefail
cd "$(dirname "$0")/.."

unformatted=$(git ls-files -z '*.go' | xargs -0 gofmt -l)
if [ -n "$unformatted" ]; then
	printf 'gofmt would change:\n%s\n' "$unformatted" >&2
	exit 1
fi

for system in linux darwin windows; do
	echo "vet and lint: $system"
	GOOS=$system go vet ./...
	GOOS=$system golangci-lint run ./...
done
if [ -d bench ]; then
	(cd bench && go vet ./... && golangci-lint run ./...)
fi

echo "types and lint: npm"
npm --prefix npm run --silent lint
