//! Keeps one author's run from changing what another's receipt vouches for.

use std::path::{Path, PathBuf};

use stell_base::paths::exists;
use stell_base::paths::{lexical, resolve};
use stell_base::state::now_ms;
use stell_ledger::{Claims, Ledger};
use stell_plan::{Denial, Plan, Verdict};

use crate::evidence::{name_in, written_at};
use crate::run::Run;

pub(crate) struct Authorship {
    claims: Claims,
    root: PathBuf,
    forced: Vec<PathBuf>,
    started_ms: u64,
}

impl Run {
    /// The paths of `--force-overwrite`, each as it was written and as it resolves.
    pub(crate) fn forced(&self) -> Vec<PathBuf> {
        let host = &self.policy.host;
        let forms = |path: &PathBuf| {
            let written = lexical(&host.cwd, host.expand(path));
            [resolve("/".as_ref(), &written).real, written]
        };
        let mut forced: Vec<PathBuf> =
            self.request.force_overwrite.iter().flat_map(forms).collect();
        forced.dedup();
        forced
    }

    pub(crate) fn authorship(&self) -> Authorship {
        let claims =
            Ledger::new(&self.policy.state_folder()).claims_against(self.request.author.clone());
        Authorship {
            claims,
            root: self.plan.root.clone(),
            forced: self.forced(),
            started_ms: now_ms(),
        }
    }
}

impl Authorship {
    /// [`Plan::may_write`], and then whose work it is.
    pub(crate) fn may_write(&mut self, plan: &Plan, path: &Path) -> Verdict {
        let verdict = plan.may_write(path, exists);
        self.objection(verdict.allowed().then_some(path), |_| false)
            .map_or(verdict, |(_, refusal)| refusal)
    }

    /// The first of `paths` that may not be changed, and why. One that the run `has_touched` was
    /// checked then, and only a run that has ended since can have a claim on it.
    pub(crate) fn objection<P: AsRef<Path>>(
        &mut self,
        paths: impl IntoIterator<Item = P>,
        has_touched: impl Fn(&Path) -> bool,
    ) -> Option<(P, Verdict)> {
        let (claims, forced) = (&mut self.claims, &self.forced);
        let mut unforced = paths
            .into_iter()
            .filter(|path| !forced.iter().any(|it| path.as_ref().starts_with(it)))
            .peekable();
        unforced.peek()?;
        let unknown = |error| format!("whose work it is cannot be told: {error}");
        let refuse = |path, reason| Some((path, Verdict::Denied(Denial::Claimed(reason))));
        match claims.refresh() {
            Ok(false) => None,
            Err(error) => refuse(unforced.next()?, unknown(error)),
            Ok(true) => unforced.find_map(|path| {
                let since_ms = if has_touched(path.as_ref()) { self.started_ms } else { 0 };
                match claims
                    .on(&name_in(&self.root, path.as_ref()), since_ms, || written_at(path.as_ref()))
                {
                    Ok(claim) => refuse(
                        path,
                        claim.map(|it| format!("{} wrote it, in run {}", it.author, it.run))?,
                    ),
                    Err(error) => refuse(path, unknown(error)),
                }
            }),
        }
    }
}
