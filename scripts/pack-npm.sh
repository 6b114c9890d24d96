#!/usr/bin/env bash
# Usage: pack-npm.sh OUT VERSION DIR...
# Writes the npm tarballs to OUT: the main package, and one for each DIR, which is an unpacked
# archive whose name ends in _GOOS_GOARCH. A tarball is only a tar of package/, so this needs no Node.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
out=$1 version=${2#v}
shift 2
umask 022

# npm takes only a semantic version, so any other becomes a pre-release of 0.0.0.
number='(0|[1-9][0-9]*)'
part="($number|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
[[ $version =~ ^$number\.$number\.$number(-$part(\.$part)*)?$ ]] || version=0.0.0-v${version//[.+]/-}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
package=$work/package
name=@fencepost/fencepost
owner=(--uid 0 --gid 0)
[[ $(tar --version) != *GNU* ]] || owner=(--owner=0 --group=0)

# pack NAME names the tarball as `npm pack` would.
pack() {
	local file=${1#@}
	cp "$checkout/LICENSE" "$package/"
	COPYFILE_DISABLE=1 tar -C "$work" "${owner[@]}" --numeric-owner -czf "$out/${file/\//-}-$version.tgz" package
	rm -rf "$package"
}

optional=
for dir; do
	cpu=${dir##*_} os=${dir%_*}
	os=${os##*_}
	case $os in windows) os=win32 ;; solaris | illumos) os=sunos ;; esac
	case $cpu in amd64) cpu=x64 ;; 386) cpu=ia32 ;; ppc64le) cpu=ppc64 ;; esac
	mkdir -p "$package/bin"
	cp "$dir"/fencepost* "$package/bin/"
	cp "$dir/THIRD-PARTY-LICENSES" "$package/"
	cat >"$package/package.json" <<-END
		{
		  "name": "$name-$os-$cpu",
		  "version": "$version",
		  "description": "The binaries of $name for $os-$cpu",
		  "license": "MIT",
		  "os": ["$os"],
		  "cpu": ["$cpu"],
		  "preferUnplugged": true
		}
	END
	pack "$name-$os-$cpu"
	optional+="${optional:+, }\"$name-$os-$cpu\": \"$version\""
done

cp -R "$checkout/npm/fencepost" "$package"
cp "$checkout/docs/npm.md" "$package/README.md"
sed -e "s|\"version\": \"0.0.0\"|\"version\": \"$version\"|" \
	-e "s|\"optionalDependencies\": {}|\"optionalDependencies\": { $optional }|" \
	"$checkout/npm/fencepost/package.json" >"$package/package.json"
pack "$name"
