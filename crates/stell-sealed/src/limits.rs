//! What a job may use.

use serde::{Deserialize, Serialize};

/// The bounds of a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Of the input file.
    pub input_bytes: u64,
    /// Of the output file.
    pub output_bytes: u64,
    /// Lists and objects within each other, in either.
    pub depth: u64,
    /// Values, in either.
    pub nodes: u64,
    /// Processor time.
    pub cpu_seconds: u64,
    /// Address space.
    pub memory_bytes: u64,
    /// From admission to adoption.
    pub wall_ms: u64,
}

impl Limits {
    /// Those of a package that names none.
    pub const USUAL: Self = Self { input_bytes: 32 << 10, depth: 32, nodes: 4096, ..Self::MOST };
    /// The most that a package may name.
    pub const MOST: Self = Self {
        input_bytes: 1 << 20,
        output_bytes: 64 << 10,
        depth: 64,
        nodes: 100_000,
        cpu_seconds: 2,
        memory_bytes: 128 << 20,
        wall_ms: 10_000,
    };
}
