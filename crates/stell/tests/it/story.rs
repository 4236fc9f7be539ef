//! Tests that are a short story in shell: what the user and a run do, and how the files must end up.

use crate::world::{Ran, World, users};

const PRELUDE: &str = r#"set -e
trap 'echo "failed at: $BASH_COMMAND" >&2' ERR
run() { stell run "${@:2}" -- sh -ec "$1"; }
exits() { local code=0; "${@:2}" || code=$?; test $code = $1 || { echo "exit $code from: ${*:2}" >&2; return 1; }; }
is() { test "$(cat "$1")" = "$2" || { echo "$1 has: $(cat "$1")" >&2; return 1; }; }
await() { for _ in $(seq 3000); do "$@" 2> /dev/null && return; sleep .01; done; return 1; }
last() { stell log | head -n 1 | cut -c 1-12; }
kept() { stell log | grep -q "^$1"; }
config() { mkdir -p ~/.config/stell; echo "$1" > ~/.config/stell/config.yaml; }
commit() { git add -A; git commit -qm "$1"; }
state() { echo ~/.local/state/stell/projects/*; }
attribute() { python3 -c 'import os, sys; a = sys.argv; os.setxattr(a[1], a[2], bytes.fromhex(a[3]))' "$@"; }
attributes() { python3 -c 'import os, sys; f = sys.argv[1]; print(sorted((n, os.getxattr(f, n).hex()) for n in os.listxattr(f)))' "$1"; }
# Starts a run on $1, returns once that is done, and lets it go on to $2 at `resume`.
pause() {
    rm -f $OUTSIDE/{to,from}; mkfifo $OUTSIDE/to; : > $OUTSIDE/from
    run "$1; echo paused; read _; ${2:-:}" "${@:3}" < $OUTSIDE/to > $OUTSIDE/from & paused=$!
    exec 9> $OUTSIDE/to; await grep -q paused $OUTSIDE/from
}
resume() { echo >&9; exec 9>&-; wait $paused; }
echo one > a; commit first
"#;

/// Runs `script` in bash as an ordinary user, in a repository with one commit and the file `a`. It
/// must get to its end.
#[track_caller]
pub fn story(script: &str) -> Ran {
    story_as(*users().last().unwrap(), script)
}

/// [`story`] as root too.
#[track_caller]
pub fn story_for_each_user(script: &str) {
    for user in users() {
        story_as(user, script);
    }
}

#[track_caller]
fn story_as(user: u32, script: &str) -> Ran {
    let world = World::new(user);
    world
        .sh_with("exec bash -Ec \"$1\"", &[&format!("{PRELUDE}{script}\necho the end")])
        .ok()
        .says("the end")
}
