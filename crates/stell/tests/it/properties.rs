//! Seeded random tests. A failure prints its seed, and `STELL_TEST_SEEDS=N` tries more.

use std::time::Duration;

use crate::undo::snapshot;
use crate::world::{BACKENDS, World, eventually, is_root, users};

struct Random(u64);

impl Random {
    /// SplitMix64.
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % bound
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len())]
    }

    /// Few names, so that operations keep meeting each other's results.
    fn path(&mut self) -> String {
        let names: Vec<_> = (0..=self.below(3)).map(|_| self.pick(&["a", "b", "c"])).collect();
        format!("t/{}", names.join("/"))
    }

    fn operations(&mut self, count: usize) -> String {
        // A test that is not root could not read back what has been locked.
        let modes: &[&str] = if is_root() {
            &["0", "200", "444", "555", "755", "777", "1700"]
        } else {
            &["500", "555", "755", "777"]
        };
        let mut operation = |_| {
            let (a, b, n) = (self.path(), self.path(), self.below(1000));
            match self.below(17) {
                0 | 1 => format!("echo {n} > {a}"),
                2 => format!("echo {n} >> {a}"),
                3 => format!("truncate -s {} {a}", n % 9),
                4 | 5 => format!("mkdir -p {a}"),
                6 => format!("rm -rf {a}"),
                7 => format!("rmdir {a} || rm {a}"),
                8 | 9 => format!("mv -fT {a} {b}"),
                10 => format!("probe call {} -100 {a} -100 {b} 2", libc::SYS_renameat2),
                11 => format!("test -f {a} && test ! -h {a} && ln -fT {a} {b}"),
                12 => format!("ln -sfT {} {a}", self.pick(&["a", "b/c", "./c"])),
                13 => format!("chmod {} {a}", self.pick(modes)),
                14 => format!("cp -pRT {a} {b}"),
                15 => format!("sed -i s/^/x/ {a}"),
                _ => format!("(exec 3>> {a}; mv -fT {a} {b}; echo {n} >&3)"),
            }
        };
        (0..count).map(|at| operation(at) + "\n").collect::<String>() + "true"
    }
}

/// Calls `test` with each seed, a world for it, and the flag of a backend.
fn for_each_seed(default: u64, test: impl Fn(&mut Random, &World, &str)) {
    let seeds = std::env::var("STELL_TEST_SEEDS").map_or(default, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let users = users();
        let world = World::new(users[seed as usize % users.len()]);
        println!("seed {seed}");
        test(&mut Random(seed), &world, &format!("--backend {}", BACKENDS[seed as usize % 3]));
    }
}

#[track_caller]
fn assert_same(found: &Snapshot, expected: &Snapshot, script: &str) {
    let differing =
        found.keys().chain(expected.keys()).find(|path| found.get(*path) != expected.get(*path));
    assert!(
        differing.is_none(),
        "{differing:?}: {:?}\n{script}",
        differing.map(|path| (found.get(path), expected.get(path)))
    );
}
type Snapshot = std::collections::BTreeMap<std::path::PathBuf, String>;

#[test]
fn random_operations_are_undone_byte_for_byte() {
    for_each_seed(60, |random, world, backend| {
        let (setup, script) = (random.operations(40), random.operations(40));
        world.sh(&format!("mkdir t; {setup}")).ok();
        let before = snapshot(&world.project);
        world.inside(backend, &script).ok();
        let after = snapshot(&world.project);
        for expected in [&before, &after, &before] {
            world.sh("stell undo").ok();
            assert_same(&snapshot(&world.project), expected, &script);
        }
    });
}

#[test]
fn killing_stell_at_any_point_loses_nothing() {
    for_each_seed(24, |random, world, backend| {
        world
            .sh(&format!(
                "mkdir t many; echo data | tee $(seq -f many/%g 150); {}",
                random.operations(40)
            ))
            .ok();
        let (before, script) =
            (snapshot(&world.project), format!("rm -r many; {}", random.operations(40)));
        let kill_soon = |mut stell: std::process::Child, random: &mut Random, most_ms: usize| {
            std::thread::sleep(Duration::from_micros(random.below(most_ms * 1000) as u64));
            stell.kill().and_then(|()| stell.wait()).unwrap();
        };
        let quiet = "> /dev/null 2>&1";
        let run = world
            .shell(&format!("exec stell run {backend} -- sh -c \"$1\" {quiet}"))
            .arg(&script)
            .spawn()
            .unwrap();
        eventually("the run has begun", || !world.has("many/75"));
        kill_soon(run, random, 120);

        let undo = format!("stell undo {}", &world.sh("stell log").out[..12]);
        for _ in 0..3 {
            kill_soon(world.shell(&format!("exec {undo} {quiet}")).spawn().unwrap(), random, 70);
        }
        world.sh(&undo).ok();
        assert_same(&snapshot(&world.project), &before, &script);
    });
}

#[test]
fn why_agrees_with_the_kernel() {
    for_each_seed(18, |random, world, backend| {
        let folders = [
            "src",
            "src/a",
            "conf",
            ".git",
            ".git/hooks",
            ".vscode",
            "../docs",
            "../../outside",
            "../../outside/a",
        ];
        let names = ["x", "y.sql", ".env", "config", ".envrc", "link"];
        let mut paths = Vec::new();
        for _ in 0..16 {
            let (folder, name) = (random.pick(&folders), random.pick(&names));
            let make = match name {
                "link" => format!("ln -s ~/app/{}/x", random.pick(&folders)),
                _ if random.below(3) > 0 && (folder, name) != (".git", "config") => {
                    "echo data >".into()
                }
                _ => "true".into(),
            };
            world.sh(&format!("mkdir -p {}; {make} {folder}/{name}", folders.join(" ")));
            paths.push(world.project.join(folder).join(name));
        }
        let rules = [
            "--protect conf",
            "--protect '**/*.sql'",
            "--hide src/a",
            "--hide '*/x'",
            "--write $OUTSIDE/a",
            "--read $OUTSIDE",
            "--read ~/docs",
            "--preset writes",
            "",
        ];
        let chosen: std::collections::BTreeSet<_> = (0..3).map(|_| random.pick(&rules)).collect();
        let flags = format!("{backend} {}", chosen.into_iter().collect::<Vec<_>>().join(" "));
        for (at, path) in paths.iter().enumerate() {
            let (shown, mark) = (path.display(), format!("mark{at}."));
            let why = |action| world.sh(&format!("stell why {action} {shown} {flags}")).code == 0;
            if let Some(content) =
                std::fs::read_to_string(path).ok().filter(|content| !content.is_empty())
            {
                assert_eq!(
                    why("read"),
                    world.inside(&flags, &format!("cat {shown}")).out == content,
                    "read {shown} with {flags}"
                );
            }
            let expected = why("write");
            world.inside(&flags, &format!("echo '# {mark}' >> {shown}"));
            assert_eq!(expected, world.read(path).contains(&mark), "write {shown} with {flags}");
        }
    });
}
