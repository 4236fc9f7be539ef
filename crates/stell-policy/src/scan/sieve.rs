//! Spares most names the comparison with each of the many host-run patterns, by their first two bytes.

use std::ffi::OsStr;

use stell_plan::{Patterns, RuleKind};

pub(super) struct Sieve {
    /// For each pattern, whether its last name has one of the known beginnings.
    covered: Vec<bool>,
    /// A bit for each second byte, by the first.
    beginnings: [u128; 128],
}

impl Sieve {
    pub(super) fn new(patterns: &Patterns) -> Self {
        let mut sieve = Self { covered: Vec::new(), beginnings: [0; 128] };
        for rule in &patterns.rules {
            let known = beginning_of(&rule.pattern).filter(|_| rule.kind == RuleKind::HostRun);
            if let Some([first, second]) = known {
                sieve.beginnings[usize::from(first)] |= 1 << second;
            }
            sieve.covered.push(known.is_some());
        }
        sieve
    }

    pub(super) fn covers(&self, pattern: usize) -> bool {
        self.covered[pattern]
    }

    /// Whether none of the patterns that it covers can end at `name`, in any case.
    #[inline]
    pub(super) fn rules_out(&self, name: &OsStr) -> bool {
        lower_ascii(name.as_encoded_bytes())
            .is_some_and(|[first, second]| self.beginnings[usize::from(first)] >> second & 1 == 0)
    }
}

/// The two bytes with which the last name of every match begins.
fn beginning_of(pattern: &str) -> Option<[u8; 2]> {
    let (way, name) = pattern.rsplit_once('/').unwrap_or(("", pattern));
    let beginning = lower_ascii(name.as_bytes())?;
    let varies = way.contains('{') || beginning.iter().any(|byte| b"*?[{".contains(byte));
    if varies { None } else { Some(beginning) }
}

#[inline]
fn lower_ascii(name: &[u8]) -> Option<[u8; 2]> {
    let start = name.first_chunk::<2>().filter(|start| start.is_ascii())?;
    Some(start.map(|byte| byte.to_ascii_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fixed_beginning_is_known() {
        for (pattern, expected) in [
            (".claude/Settings*.json", Some(*b"se")),
            ("lefthook*.{yml,toml}", Some(*b"le")),
            ("{a,b/cd}", None),
            ("a/**", None),
            ("a*", None),
            ("é", None),
        ] {
            assert_eq!(beginning_of(pattern), expected, "{pattern}");
        }
    }
}
