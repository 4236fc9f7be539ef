//! Random shell scripts that change a folder. Many of their lines fail, which does no harm.

use libc::{SYS_removexattr, SYS_renameat, SYS_renameat2, SYS_setxattr};

use super::seeds::{Place, Random};
use crate::world::is_root;

/// The folder that runs work in.
pub const TREE: &str = "t";
/// A folder that no run touches.
pub const USERS_OWN: &str = "u";

/// Few names, so that operations keep meeting each other's results.
fn path(random: &mut Random, top: &str, names: &[&str]) -> String {
    let folder = random.pick(&["", "", "", "a/", "a/", "b/", "a/b/"]);
    format!("{top}/{folder}{}", random.pick(names))
}

/// Most often a file.
fn file(random: &mut Random, top: &str) -> String {
    path(random, top, &["f", "f", "f", "g", "g", "g", "a"])
}

fn operation(random: &mut Random, top: &str) -> String {
    // A test that is not root could not read back what has been locked. Nor does stell look in a
    // locked folder for a file's other names, which it needs to if it cannot keep a link.
    let must_search = random.seed.user() != 0 && random.seed.place() == Place::Apart;
    let modes: &[&str] = if is_root() && !must_search {
        &["0", "200", "444", "555", "755", "777", "1700"]
    } else {
        &["500", "555", "755", "777"]
    };
    let [f, g] = [(); 2].map(|()| file(random, top));
    let [a, b] = [(); 2].map(|()| path(random, top, &["a", "b", "f", "g"]));
    let [folder, other] = [(); 2].map(|()| path(random, top, &["a", "b"]));
    let n = 100 + random.below(900);
    let attribute = random.pick(&["user.one", "user.two"]);
    let acl = random.pick(&["access", "default"]);
    match random.below(30) {
        0 | 1 => format!("echo {n} > {f}"),
        2 | 3 => format!("echo {n} >> {f}"),
        4 => format!("truncate -s {} {f}", n % 9),
        5 | 6 => format!("mkdir -p {folder}"),
        7 => format!("rm -rf {a}"),
        8 => format!("rmdir {a} || rm {a}"),
        9 => format!("mv -fT {a} {b}"),
        10 => format!("mv -fT {f} {g}"),
        11 => format!("mv -fT {folder} {other}"),
        12 => format!("probe call {SYS_renameat2} -100 {a} -100 {b} {}", libc::RENAME_EXCHANGE),
        13..=15 => link(&f, &g),
        16 => format!("ln -sfT {} {a}", random.pick(&["a", "b/f", "./g"])),
        17 => format!("chmod {} {a}", random.pick(modes)),
        18 => format!("cp -pRT {a} {b}"),
        19 => format!("sed -i s/^/x/ {f}"),
        20 => format!("(exec 3>> {f}; mv -fT {f} {g}; echo {n} >&3)"),
        21 | 22 => format!("probe call {SYS_setxattr} {a} {attribute} v{n} 4 0"),
        23 => format!("probe call {SYS_removexattr} {a} {attribute}"),
        24 => format!("probe acl {acl} {a} {}", n % 8),
        25 => format!("probe call {SYS_removexattr} {a} system.posix_acl_{acl}"),
        26 => format!("probe map {f} poke {n}"),
        27 => format!("probe map {f} call {SYS_renameat} -100 {f} -100 {g} , poke {n}"),
        28 => format!("truncate -s {}K {f} && echo {n} >> {f}", 128 + n % 3),
        _ => format!("echo {n} | dd of={f} bs=4K seek={} conv=notrunc status=none", n % 40),
    }
}

/// Makes `new` another name of `old`, if that is a file.
fn link(old: &str, new: &str) -> String {
    format!("test -f {old} && test ! -h {old} && ln -fT {old} {new}")
}

/// Which files in the build folder a run writes to.
#[derive(Clone, Copy)]
pub enum Builds {
    Any,
    /// Only those that have a name in the tree. A write to any other is left out of the run's
    /// journal, and so an undo of an earlier run has to take it for the user's.
    Linked,
}

/// What a package manager does, or a build that writes through the links that one has made.
fn build_operation(random: &mut Random, builds: Builds) -> String {
    let source = file(random, TREE);
    let built = random.pick(&["node_modules/x", "node_modules/y"]);
    let n = 100 + random.below(900);
    let guard = match builds {
        Builds::Any => String::new(),
        Builds::Linked => format!("find {TREE} -samefile {built} | grep -q . && "),
    };
    match random.below(5) {
        0 => format!("{guard}echo {n} > {built}"),
        1 => format!("{guard}echo {n} >> {built}"),
        2 => format!("{guard}probe map {built} poke {n}"),
        3 => link(built, &source),
        _ => link(&source, "node_modules/new"),
    }
}

/// Changes `top`, and nothing else but through hard links.
pub fn edits(random: &mut Random, top: &str, count: usize) -> String {
    let operations = (0..count).map(|_| operation(random, top)).collect();
    random.script(operations)
}

/// What a command does: it changes the tree, and at times the build folder.
pub fn work(random: &mut Random, count: usize, builds: Builds) -> String {
    let mut operations = Vec::new();
    for _ in 0..count {
        operations.push(match random.below(12) {
            0 => build_operation(random, builds),
            _ => operation(random, TREE),
        });
        // In a pause the watcher notes what the run has left, to tell later changes from the user's.
        if random.below(5) == 0 {
            operations.push("sleep 0.012".into());
        }
    }
    random.script(operations)
}

/// Fills a new project. Some of its files have names in the build folder, or outside it.
pub fn setup(random: &mut Random) -> String {
    let start = "mkdir -p t/a/b t/b u/a node_modules; echo node_modules > .gitignore
for it in t/f t/g t/a/f t/a/g t/b/f t/a/b/g u/f node_modules/x node_modules/y; do echo $it > $it; done";
    let mut operations: Vec<_> = (0..30).map(|_| operation(random, TREE)).collect();
    for name in ["node_modules/x", "node_modules/y", "$OUTSIDE/x", "$OUTSIDE/y"] {
        operations.push(link(&file(random, TREE), name));
    }
    format!("{start}\n{}", random.script(operations))
}
