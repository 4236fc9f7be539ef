//! Puts overlays on the project, or makes it read-only.

use stell_base::RunId;
use stell_plan::{Area, Overlay, Staging, Target};

use super::draft::Tree;
use crate::compile::error::CompileError;
use crate::compile::inputs::Inputs;
use crate::compile::lowering::Lowering;

/// The tree of a live run, with its changes going where `target` wants them.
pub(in crate::compile) fn stage(
    inputs: &Inputs,
    target: &Target,
    backend: &dyn Lowering,
    tree: Tree,
) -> Result<Tree, CompileError> {
    match &target.staging {
        Staging::Live => Ok(tree),
        _ if !inputs.manifest.contains_writes() => Err(CompileError::StageUncontained),
        Staging::ReadOnly => Ok(read_only(tree)),
        Staging::Overlay { .. } if !backend.has_namespaces() => {
            Err(CompileError::StageWithoutOverlays)
        }
        Staging::Overlay { over } => overlaid(inputs, tree, &target.run, over.as_ref()),
    }
}

fn read_only(mut tree: Tree) -> Tree {
    for path in std::mem::take(&mut tree.kept) {
        if let Some(area @ Area::Write) = tree.areas.0.get_mut(&path) {
            *area = Area::Read;
        }
    }
    tree
}

/// `over` is the run whose changes `run` starts from.
fn overlaid(
    inputs: &Inputs,
    mut tree: Tree,
    run: &RunId,
    over: Option<&RunId>,
) -> Result<Tree, CompileError> {
    let mut roots = vec![inputs.root.to_owned()];
    // A git folder that the user has granted is the project's all the same.
    if let Some(repo) = &inputs.repo
        && tree.areas.writes(&repo.common_dir)
        && !repo.common_dir.starts_with(inputs.root)
    {
        roots.push(repo.common_dir.clone());
    }
    roots.sort();
    if let Some(root) = roots.iter().find(|root| inputs.host.state.real.starts_with(root)) {
        return Err(CompileError::StageOverState(root.clone()));
    }
    // What goes into an overlay needs no undo.
    tree.kept.drain(..tree.kept_of_project);
    tree.kept.retain(|granted| !roots.iter().any(|root| granted.starts_with(root)));

    for (number, path) in roots.into_iter().enumerate() {
        let upper_of =
            |run| Overlay::upper_in(&Overlay::folder_of(&inputs.state_folder, run), number);
        let upper = upper_of(run);
        let work = upper.with_file_name(format!("work{number}"));
        tree.overlays.push(Overlay { path, upper, work, over: over.map(upper_of) });
    }
    Ok(tree)
}
