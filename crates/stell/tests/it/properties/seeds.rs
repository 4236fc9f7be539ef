//! Runs a test for each seed, and shrinks the cases that fail.

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::world::{BACKENDS, users};

/// Where a project and stell's state are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Disk,
    Tmpfs,
    /// The project is on tmpfs and the state on the disk, so nothing can be kept as a hard link.
    Apart,
}

/// Any 18 seeds in a row have every combination of user, backend and place.
#[derive(Debug, Clone, Copy)]
pub struct Seed(usize);

impl Seed {
    pub fn user(self) -> u32 {
        let users = users();
        users[self.0 % users.len()]
    }

    /// The flag that selects it.
    pub fn backend(self) -> String {
        format!("--backend {}", BACKENDS[self.0 % 3])
    }

    pub fn place(self) -> Place {
        [Place::Disk, Place::Tmpfs, Place::Apart][(self.0 + self.0 / 3) % 3]
    }
}

pub struct Random {
    pub seed: Seed,
    state: u64,
    /// How many operations have been drawn.
    drawn: usize,
    /// The positions of the operations that shrinking has taken out.
    dropped: BTreeSet<usize>,
}

impl Random {
    /// SplitMix64.
    pub fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % bound
    }

    pub fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len())]
    }

    /// Joins `operations` into a script that succeeds, without those that shrinking has taken out.
    pub fn script(&mut self, operations: Vec<String>) -> String {
        let mut script = String::new();
        for operation in operations {
            if !self.dropped.contains(&self.drawn) {
                script += &format!("{operation}\n");
            }
            self.drawn += 1;
        }
        script + "true"
    }
}

struct Failure {
    /// The panic's message up to its first colon, which tells one failure from another.
    kind: String,
    operations: usize,
}

/// Calls `test` with each seed, and fails at the end if any of them did.
pub fn for_each_seed(default: usize, mut test: impl FnMut(Seed, &mut Random)) {
    let mut failed = Vec::new();
    for seed in chosen_seeds(default).map(Seed) {
        println!("seed {}: user {}, {}, {:?}", seed.0, seed.user(), seed.backend(), seed.place());
        let Some(failure) = attempt(seed, &BTreeSet::new(), &mut test) else { continue };
        if std::env::var_os("STELL_TEST_SHRINK").is_some() {
            let dropped = shrink(seed, &failure, &mut test);
            println!("seed {}, shrunk:", seed.0);
            attempt(seed, &dropped, &mut test);
        }
        failed.push((seed.0, failure.kind));
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

fn chosen_seeds(default: usize) -> Range<usize> {
    let Ok(text) = std::env::var("STELL_TEST_SEEDS") else { return 0..default };
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    start.parse().unwrap()..end.parse().unwrap()
}

fn attempt(
    seed: Seed,
    dropped: &BTreeSet<usize>,
    test: &mut impl FnMut(Seed, &mut Random),
) -> Option<Failure> {
    let mut random = Random { seed, state: seed.0 as u64, drawn: 0, dropped: dropped.clone() };
    let panic = catch_unwind(AssertUnwindSafe(|| test(seed, &mut random))).err()?;
    let message = panic.downcast_ref::<String>().map_or("", String::as_str);
    let kind = message.split(':').next().unwrap_or_default().to_owned();
    Some(Failure { kind, operations: random.drawn })
}

/// The operations without which the test still fails in the same way.
fn shrink(
    seed: Seed,
    failure: &Failure,
    test: &mut impl FnMut(Seed, &mut Random),
) -> BTreeSet<usize> {
    let mut dropped = BTreeSet::new();
    for stride in [16, 4, 1] {
        let left: Vec<_> = (0..failure.operations).filter(|at| !dropped.contains(at)).collect();
        for chunk in left.chunks(stride) {
            let mut more = dropped.clone();
            more.extend(chunk);
            if attempt(seed, &more, test).is_some_and(|again| again.kind == failure.kind) {
                dropped = more;
            }
        }
    }
    dropped
}
