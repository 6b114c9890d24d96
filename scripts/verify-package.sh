#!/usr/bin/env bash
# Uses what `make dist` built, and the module, as a stranger would: outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
module=$(go list -m)
unset FENCEPOST_STORE FENCEPOST_TOKEN FENCEPOST_OWNER

step() { printf '== %s (at %ss)\n' "$1" "$SECONDS"; }
fail() {
	echo "verify-package: $1" >&2
	exit 1
}
# has TEXT PART fails unless PART is in TEXT.
has() { [[ $1 == *"$2"* ]] || fail "expected $2 in: $1"; }

work=$(cd "$(mktemp -d)" && pwd -P)
trap 'rm -rf "$work"' EXIT

# main_job BIN kills a controller while its command runs, and retries.
main_job() (
	cd "$(mktemp -d "$work/job.XXXXXX")"
	attempt=("$1/fencepost" attempt run --store store --run-id build)
	job=(sh -c 'echo "start $FENCEPOST_EPOCH" >>log; echo running; read -r _; echo "end $FENCEPOST_EPOCH" >>log')

	# The job ends with its stdin, so it cannot outlive this shell.
	mkfifo in out
	"${attempt[@]}" -- "${job[@]}" <in >out &
	controller=$!
	exec 3>in 4<out
	read -r -t 60 _ <&4 || fail "the job did not start"
	disown "$controller"
	kill -9 "$controller"

	status=0
	refusal=$("${attempt[@]}" -- "${job[@]}" </dev/null 2>&1) || status=$?
	[ "$status" = 3 ] || fail "a retry beside the live job exited with $status, not 3: $refusal"

	exec 3>&-
	"${attempt[@]}" --wait 1m -- "${job[@]}" </dev/null >/dev/null
	[ "$(<log)" = $'start 1\nend 1\nstart 2\nend 2' ] || fail "the jobs did not run one after the other: $(<log)"
)

# mcp_call BIN claims a lock over MCP, and has the command confirm the token.
mcp_call() (
	cd "$(mktemp -d "$work/mcp.XXXXXX")"
	mkfifo in out
	"$1/fencepost-server" --root . --store store <in >out &
	server=$!
	exec 3>in 4<out
	ask() {
		echo "$1" >&3
		read -r -t 60 answer <&4 || fail "the server did not answer $1"
	}

	ask '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"stranger","version":"1"}}}'
	has "$answer" '"serverInfo"'
	echo '{"jsonrpc":"2.0","method":"notifications/initialized"}' >&3
	ask '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"claim","arguments":{"resource":{"kind":"lock","target":"db"}}}}'
	[[ $answer =~ \"token\":([0-9]+) ]] || fail "the claim has no token: $answer"
	has "$("$1/fencepost" check --store store --lock db "${BASH_REMATCH[1]}")" current

	exec 3>&-
	wait "$server"
)

# manual DIR [VERB...] checks that an archive has a page for a verb, with each flag that its
# help shows, and the same for every verb beneath it.
manual() {
	local dir=$1 words=(fencepost "${@:2}") page help listed flag verb
	page=$dir/man/man1/$(IFS=- && echo "${words[*]}").1
	[ -s "$page" ] || fail "the archive lacks ${page#"$dir"/}"
	help=$("$dir/fencepost" "${@:2}" --help)
	listed=$(sed -n '/^\.TP/{n;s/\\-/-/g;p;}' "$page") # the heads of its list of flags, and no prose
	for flag in $(sed -nE 's/^  (-., |    )(--[a-z0-9-]+) .*/\2/p' <<<"$help"); do
		[ "$flag" = --help ] || has "$listed" "$flag\\fR"
	done
	for verb in $("$dir/fencepost" __complete "${@:2}" "" 2>/dev/null | awk -F '\t' 'NF == 2 && $1 !~ /^-/ && $1 != "help" { print $1 }'); do
		manual "$dir" "${@:2}" "$verb"
	done
	manuals=$((manuals + 1))
}

# try BIN VERSION uses the commands in a directory.
try() {
	has "$("$1/fencepost" version)" "fencepost $2 "
	has "$("$1/fencepost-server" --version)" "fencepost-server $2 "
	has "$("$1/fencepost-etcd" version)" "fencepost $2 "
	# Only fencepost-etcd reads the URL, so this answer shows the hand-over with no server.
	has "$("$1/fencepost" status --store etcd://no-port/prod 2>&1 || true)" "is not HOST:PORT"
	main_job "$1"
	mcp_call "$1"
}

step "checksums"
[ -f dist/SHA256SUMS ] || fail "dist/SHA256SUMS is missing; run make dist"
cp -R dist "$work/dist"
cd "$work/dist"
sha256=(sha256sum)
command -v sha256sum >/dev/null || sha256=(shasum -a 256)
"${sha256[@]}" fencepost_* *.tgz | diff SHA256SUMS - || fail "the archives do not match SHA256SUMS"

step "the contents of each archive"
native=
for archive in fencepost_*; do
	case $archive in
	*.zip) name=${archive%.zip} exe=.exe && unzip -q "$archive" ;;
	*) name=${archive%.tar.gz} exe= && tar -xzf "$archive" ;;
	esac
	IFS=_ read -r _ version system arch <<<"$name"
	for file in LICENSE THIRD-PARTY-LICENSES README.md CHANGELOG.md docs/install.md docs/cli.md; do
		[ -s "$name/$file" ] || fail "$archive lacks $file"
	done
	[ "$system" = windows ] || has "$(head -n 1 "$name/man/man1/fencepost.1")" "fencepost $version"
	for command in fencepost fencepost-server fencepost-etcd; do
		build=$(go version -m "$name/$command$exe")
		for setting in CGO_ENABLED=0 -trimpath=true "GOOS=$system" "GOARCH=$arch"; do
			has "$build" "$setting"
		done
	done
	[ "$system/$arch" != "$(go env GOHOSTOS)/$(go env GOHOSTARCH)" ] || native=$PWD/$name
done
[ -n "$native" ] || fail "dist/ has no archive for this machine"

step "the commands in ${native##*/}"
try "$native" "$version"

step "its manual pages"
manuals=0
manual "$native"
has "$(cat "$native/man/man1/fencepost-server.1")" 'root\fR'
pages=("$native"/man/man1/*)
[ $((manuals + 1)) = "${#pages[@]}" ] || fail "the command has $manuals verbs, and the archive ${#pages[@]} manual pages, with the server's"

step "the npm package"
"$checkout/scripts/verify-npm.sh"

step "go install, from a local git URL"
# The user's module cache is only read, as a proxy, so our module never enters it.
(cd "$checkout" && go mod download && go list -m all >/dev/null)
dependencies=file://$(go env GOMODCACHE)/cache/download
export GOPROXY=$dependencies GOSUMDB=off GOPRIVATE=$module GONOPROXY=$module GOMODCACHE=$work/modules GOBIN=$work/bin GOWORK=off
# With these flags, what `make dist` compiled is used again.
export CGO_ENABLED=0 GOFLAGS="-trimpath -modcacherw"
# A git hook sets variables that name the checkout's own repository.
unset $(git rev-parse --local-env-vars)
export GIT_CONFIG_GLOBAL=$work/gitconfig GIT_CONFIG_NOSYSTEM=1 GIT_ALLOW_PROTOCOL=file
git config --global "url.file://$work/repository.insteadOf" "https://$module"

# The repository gets the files as they are now, which is what the archives were built from.
release=v0.0.1-verify
git init -q --bare -b main "$work/repository"
snapshot=(git -C "$checkout" --git-dir "$work/repository" --work-tree . -c user.name=verify-package -c user.email=)
"${snapshot[@]}" add .
"${snapshot[@]}" commit -q -m "$release"
"${snapshot[@]}" tag "$release"

cd "$work"
go install "$module/cmd/fencepost@$release" "$module/cmd/fencepost-server@$release" "$module/cmd/fencepost-etcd@$release"
try "$GOBIN" "$release"

step "a stranger's program"
cp -R "$checkout/scripts/testdata/stranger" stranger
cd stranger
go mod init stranger 2>/dev/null
go get "$module/attempt@$release" "$module/attemptfence@$release" "$module/attemptworkspace@$release" "$module/lease@$release"
go build
mkdir -m 700 data
./stranger "$PWD/data" | diff expected.txt - || fail "the stranger's program did not do what it should"

step "passed"
