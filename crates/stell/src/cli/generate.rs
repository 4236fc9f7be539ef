//! `stell generate`: the files that go with an installed stell.

use stell_policy::text::shown;
use stell_policy::{Context, Error, Result};

use super::args::Generated;
use super::{FINE, print};

pub(super) fn generate(what: Generated) -> Result<u8> {
    match what {
        Generated::Apparmor => print::out(apparmor()?),
    }
    Ok(FINE)
}

/// The profile, for this very program.
fn apparmor() -> Result<String> {
    let program = shown(std::env::current_exe().step("find stell's own program")?);
    if !program.chars().all(|c| c.is_alphanumeric() || "/._-+ ".contains(c)) {
        return Err(Error::new(format!("AppArmor would take a part of {program} for a pattern"))
            .with_hint("install stell at a plainer path"));
    }
    Ok(include_str!("apparmor.profile").replace("/usr/local/bin/stell", &program))
}
