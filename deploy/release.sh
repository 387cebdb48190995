#!/bin/sh
# Builds release archives and their checksums from this checkout.
# Usage: deploy/release.sh [OUTPUT_DIRECTORY [OS/ARCH...]]
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:-$root/dist}"
output_directory=$(cd "${1:-$root/dist}" && pwd)
[ $# -gt 0 ] && shift
[ $# -gt 0 ] || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

cd "$root"
version=$(git describe --tags --always --dirty)
staging_directory=$(mktemp -d)
trap 'rm -rf "$staging_directory"' EXIT

for target in "$@"; do
	name="roomgate_${version}_${target%/*}_${target#*/}"
	mkdir "$staging_directory/$name"
	CGO_ENABLED=0 GOOS=${target%/*} GOARCH=${target#*/} go build -buildvcs=true -trimpath -ldflags='-s -w' -o "$staging_directory/$name/" ./cmd/roomgate
	# Only committed files, so that a .env or a database in the checkout is never shipped.
	git archive HEAD README.md docs deploy | tar -x -C "$staging_directory/$name"
	tar -czf "$output_directory/$name.tar.gz" -C "$staging_directory" "$name"
	echo "$output_directory/$name.tar.gz"
done

cd "$output_directory"
for archive in "roomgate_${version}"_*.tar.gz; do
	openssl dgst -sha256 -r "$archive"
done >SHA256SUMS
