//! Checks `widen`: the most that `--yolo` or an approval can add.

use std::path::Path;

use stell_base::Host;
use stell_base::text::shown;
use stell_plan::Origin;
use stell_plan::pattern::{Matcher, Pattern};

use crate::Manifest;
use crate::error::LoadError;
use crate::preset::CATALOG;

/// A deny always wins, so a `widen` that overlaps one promises what it could not give.
pub(crate) fn check(manifest: &Manifest, host: &Host, root: &Path) -> Result<(), LoadError> {
    let widen = &manifest.widen;
    for rule in &widen.hosts {
        if let Some((deny, origin)) =
            manifest.egress.deny.iter().find(|(deny, _)| deny.overlaps(rule))
        {
            let deny = format!("the deny `{deny}` from {origin}");
            return Err(LoadError::WidenOverlaps { key: "hosts", offered: rule.to_string(), deny });
        }
    }
    // A protected path can still be read.
    for (key, paths, protect) in
        [("read", &widen.read, &[][..]), ("write", &widen.write, &manifest.protect)]
    {
        for path in paths {
            let real = host.resolve(path).real;
            if let Some(deny) = deny_on(&real, manifest.hide.iter().chain(protect), host, root) {
                return Err(LoadError::WidenOverlaps { key, offered: shown(&real), deny });
            }
        }
    }
    Ok(())
}

/// The deny that covers `real` or lies beneath it, in words.
fn deny_on<'a>(
    real: &Path,
    patterns: impl Iterator<Item = &'a (Pattern, Origin)>,
    host: &Host,
    root: &Path,
) -> Option<String> {
    if let Ok(relative) = real.strip_prefix(root) {
        for (pattern, origin) in patterns {
            let lies_beneath = Path::new(pattern.as_str()).starts_with(relative);
            if lies_beneath || !Matcher::new([pattern]).covering(relative).is_empty() {
                return Some(format!("`{}` from {origin}", shown(pattern.as_str())));
            }
        }
    }
    if CATALOG.is_secret_path(&host.home.real, real) || real.starts_with(&host.state.real) {
        return Some("a place that stell hides".into());
    }
    None
}
