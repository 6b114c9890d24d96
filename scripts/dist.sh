#!/usr/bin/env bash
# Builds an archive of the commands for each platform, the npm tarballs, and their checksums, in dist/.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022
export CGO_ENABLED=0

platforms=${DIST_PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64}
module=$(go list -m)

# A copy of the sources may lie inside another project's repository, whose tags are not ours.
commit= described=unversioned
if [ -e .git ]; then
	commit=$(git rev-parse HEAD)
	described=$(git describe --tags --match 'v[0-9]*' 2>/dev/null || echo "v0.0.0-g${commit:0:12}")
	[ -z "$(git status --porcelain)" ] || described+=-dirty
fi
version=${DIST_VERSION:-$described}
if ! [[ $version =~ ^[0-9A-Za-z][0-9A-Za-z.+-]*$ ]]; then
	echo "dist: the version $(printf %q "$version") may have only letters, digits and . + -" >&2
	exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/dist"

# The licences of what is linked in ask that their text go with the binaries.
notices() {
	local goroot path dir file
	goroot=$(go env GOROOT)
	# Some distributions install Go's licence elsewhere. x/sys has the same text.
	[ -f "$goroot/LICENSE" ] || goroot=$(go list -m -f '{{.Dir}}' golang.org/x/sys)
	printf '==== Go\n\n' && cat "$goroot/LICENSE"
	go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/... | sort -u |
		while read -r path dir; do
			for file in "$dir"/LICENSE* "$dir"/NOTICE*; do
				[[ $file != *"NOTICE*" ]] || continue # most have none
				printf '\n==== %s (%s)\n\n' "$path" "${file##*/}"
				cat "$file"
			done
		done
}

# The manual's date is the commit's, so that one commit always gives the same pages.
dated=$(date -u +%F)
[ -z "$commit" ] || dated=$(git log -1 --format=%cs)
GOOS= GOARCH= go run -trimpath ./internal/cli/manpages "$work/man/man1" "$version" "$dated"

for platform in $platforms; do
	export GOOS=${platform%/*} GOARCH=${platform#*/}
	name=fencepost_${version}_${GOOS}_$GOARCH
	echo "dist: $name"
	go build -trimpath -buildvcs=false -o "$work/$name/" \
		-ldflags "-s -w -X $module/internal/sys/buildinfo.version=$version -X $module/internal/sys/buildinfo.commit=$commit" ./cmd/...
	cp -R LICENSE README.md CHANGELOG.md docs "$work/$name/"
	for example in examples/*/; do
		mkdir -p "$work/$name/$example"
		find "$example" -name '*.go' ! -name '*_test.go' -exec cp {} "$work/$name/$example" \;
	done
	cp examples/README.md "$work/$name/examples/"
	mkdir "$work/$name/bench"
	cp bench/README.md "$work/$name/bench/"
	notices >"$work/$name/THIRD-PARTY-LICENSES"
	if [ "$GOOS" = windows ]; then
		(cd "$work" && zip -qrX "dist/$name.zip" "$name")
	else
		cp -R "$work/man" "$work/$name/"
		# Otherwise root unpacks files that belong to whoever has the builder's uid.
		owner=(--uid 0 --gid 0)
		[[ $(tar --version) != *GNU* ]] || owner=(--owner=0 --group=0)
		tar -C "$work" "${owner[@]}" --numeric-owner -czf "$work/dist/$name.tar.gz" "$name"
	fi
done

echo "dist: npm"
scripts/pack-npm.sh "$work/dist" "$version" "$work"/fencepost_*

sha256=(sha256sum)
command -v sha256sum >/dev/null || sha256=(shasum -a 256)
(cd "$work/dist" && "${sha256[@]}" fencepost_* *.tgz >SHA256SUMS)

rm -rf dist
mv "$work/dist" dist
