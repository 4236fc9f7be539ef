//! Puts overlays on the project, or makes it read-only.

use stell_base::text::shown;
use stell_base::{Error, Result};
use stell_plan::{Area, Overlay, Staging};

use super::Compiler;

impl Compiler<'_> {
    /// `own` is the number of kept paths that are the project's own: its root and its git folder.
    pub(super) fn stage(&mut self, own: usize) -> Result<()> {
        let (plan, target) = (&mut self.plan, self.target);
        let refuse = |cause: &str, hint| {
            Err(Error::new(format!("cannot hold the project's changes back: {cause}"))
                .with_hint(hint))
        };
        match &target.staging {
            Staging::Live => {}
            _ if !self.policy.manifest.contains_writes() => {
                return refuse(
                    "the policy lets the command write anywhere",
                    "use the standard or the writes preset",
                );
            }
            Staging::ReadOnly => {
                let kept = std::mem::take(&mut plan.kept);
                let granted = plan
                    .areas
                    .0
                    .iter_mut()
                    .filter(|(path, area)| **area == Area::Write && kept.contains(path));
                granted.for_each(|(_, area)| *area = Area::Read);
            }
            _ if !plan.mounts() => {
                return refuse(
                    "the landlock backend has no overlays",
                    "allow user namespaces, and use the mount backend",
                );
            }
            Staging::Overlay { over } => {
                // A git folder that the user has granted is the project's all the same.
                let git = self
                    .repo
                    .iter()
                    .map(|repo| &repo.common_dir)
                    .filter(|dir| plan.areas.writes(dir) && !dir.starts_with(&plan.root));
                let mut roots: Vec<_> =
                    plan.kept.drain(..own).take(1).chain(git.cloned()).collect();
                roots.sort();
                if let Some(root) =
                    roots.iter().find(|root| self.policy.host.state.real.starts_with(root))
                {
                    return refuse(
                        &format!("stell's state lies in {}", shown(root)),
                        "set XDG_STATE_HOME to a folder outside it",
                    );
                }
                plan.kept.retain(|granted| !roots.iter().any(|root| granted.starts_with(root)));
                let folder = |run| Overlay::folder_of(&plan.state.folder, run);
                for (at, path) in roots.into_iter().enumerate() {
                    let (upper, over) = (
                        Overlay::upper_in(&folder(&target.run), at),
                        over.as_ref().map(|run| Overlay::upper_in(&folder(run), at)),
                    );
                    plan.overlays.push(Overlay {
                        path,
                        work: upper.with_file_name(format!("work{at}")),
                        upper,
                        over,
                    });
                }
            }
        }
        Ok(())
    }
}
