//! No sandbox at all. All that is left of the policy is its environment.

use stell_base::Result;
use stell_plan::{Area, Areas, Guarantee, Guarantees, Level, Network, Plan, Target};

use super::on_host;
use crate::compile::env;
use crate::compile::inputs::{Inputs, Remarks};

pub(in crate::compile) fn lower(inputs: &Inputs, target: &Target) -> Result<Plan> {
    on_host::refuse_linux_features(inputs.manifest, target)?;
    let mut remarks = Remarks::about(inputs.policy);
    remarks.warn(
        "THERE IS NO SANDBOX (--allow-unenforced-sandbox): the command can read, change and reach all that you can, \
         and nothing can be undone. Only its environment is filtered",
    );
    let environment = env::inherit(inputs, &target.run);
    let unenforced: Vec<Guarantee> =
        Guarantee::NAMES.iter().filter_map(|name| name.parse().ok()).collect();
    Ok(remarks.added_to(Plan {
        areas: Areas([("/".into(), Area::Write)].into()),
        kept: vec![inputs.root.to_owned()],
        network: Network::Open,
        env: environment.variables,
        dropped_variables: environment.dropped,
        guarantees: Guarantees::new(unenforced.iter().map(|guarantee| (*guarantee, Level::None))),
        unenforced,
        ..inputs.empty_plan(target.backend, target.watch)
    }))
}
