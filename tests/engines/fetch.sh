#!/bin/sh
# Usage: fetch.sh prism|PROFILE BEAM_VERSION DESTINATION
# Installs one engine at DESTINATION, atomically. Prism needs go, and a profile of
# jars/pom.xml needs mvn.
set -eu
engine=$1 version=$2
mkdir -p "$(dirname "$3")"
destination=$(cd "$(dirname "$3")" && pwd)/$(basename "$3")
partial=$destination.partial
rm -rf "$partial" "$destination"

if [ "$engine" = prism ]; then
    GOBIN=$partial go install "github.com/apache/beam/sdks/v2/go/cmd/prism@v$version"
    mv "$partial/prism" "$destination"
    rmdir "$partial"
else
    mvn --quiet --batch-mode --ignore-transitive-repositories \
        --file "$(dirname "$0")/jars/pom.xml" --activate-profiles "$engine" \
        dependency:copy-dependencies -Dbeam.version="$version" -DincludeScope=runtime \
        -DoutputDirectory="$partial" -DmarkersDirectory="$partial/markers"
    mv "$partial" "$destination"
fi
touch "$destination"
