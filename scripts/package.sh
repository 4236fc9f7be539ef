#!/usr/bin/env bash
# Installs stell outside the checkout, from `cargo package`'s archives and from the last commit by
# `cargo install --git`, and has each do its main job. Arguments, such as --debug, go to `cargo install`.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD scratch=$(mktemp -d /var/tmp/stell-package.XXXXXX)
trap 'rm -rf "$scratch"' EXIT

cargo package --workspace --no-verify --quiet --target-dir "$scratch"
cd "$scratch"
# The inner crates are taken from their archives, in place of a registry's copies.
patches=()
for archive in package/*.crate; do
    tar xf "$archive"
    folder=$(basename "$archive" .crate)
    [ "${folder%-*}" = stell ] || patches+=(--config "patch.crates-io.${folder%-*}.path='$scratch/$folder'")
done
export CARGO_TARGET_DIR=$checkout/target/install
cargo install --quiet --root packaged --path stell-[0-9]* "${patches[@]}" "$@"
cargo install --quiet --root cloned --locked --git "file://$checkout" "$@"
rm -r stell-* package

for kind in packaged cloned; do
    mkdir -p "$kind/home/app"
    (cd "$kind/home/app" && env -i HOME="$scratch/$kind/home" PATH="$scratch/$kind/bin:/usr/bin:/bin" sh -ec '
        stell init; echo old > file; echo SECRET > .env
        stell run --agent claude -- sh -c "echo new > file; ! cat .env"
        stell undo; grep -q old file; stell verify; stell prove
        for step in review "approve --yes" activate; do stell tool $step json-format; done
        echo [1] | stell tool run json-format --input - --output - | grep -q "^  1"
    ') > "$kind/said" 2>&1 || { cat "$kind/said"; exit 1; }
    echo "$kind: works"
done
