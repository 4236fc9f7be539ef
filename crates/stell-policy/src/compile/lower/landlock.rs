//! Landlock and seccomp alone, for a host that allows no namespaces. Nothing can be covered or
//! replaced, so each held path is carved out of the rules.

use stell_base::Result;
use stell_plan::net::Gateway;
use stell_plan::{
    ABI_SCOPES, ABI_TCP, ABI_TRUNCATE, Area, Fence, HARMLESS_DEVICES, Level, Network, Plan, Right,
    Rule, RuleKind, Sockets, Target, Watch,
};

use super::carve::{self, Holes, NO_HOLES};
use super::on_host;
use crate::compile::error::CompileError;
use crate::compile::inputs::{Inputs, Remarks};
use crate::compile::lowering::{Lowering, Powers, PrivateTemp};
use crate::{AGENT_LOCK, Manifest};

pub(in crate::compile) struct Landlock<'a>(pub &'a Target);

impl Lowering for Landlock<'_> {
    fn admit(&self, manifest: &Manifest, target: &Target) -> Result<(), CompileError> {
        carve::require_landlock(manifest, target)
    }

    fn private_temp(&self, _: &Inputs) -> PrivateTemp {
        on_host::private_temp(self.0)
    }

    fn is_exact(&self) -> bool {
        false
    }

    /// A path can be held only by freezing the folders above it, which the user's own rules are
    /// worth and a built-in one is not.
    fn level_of(&self, inputs: &Inputs, rule: &Rule) -> Level {
        let is_watched = self.0.watch != Watch::Off;
        let root_is_frozen_anyway = !inputs.manifest.protect.is_empty()
            || !inputs.manifest.hide.is_empty()
            || inputs.policy.files.contains(&AGENT_LOCK);
        match rule.kind {
            RuleKind::Git | RuleKind::HostRun | RuleKind::AgentSetting if is_watched => {
                Level::Watched
            }
            RuleKind::Git | RuleKind::HostRun | RuleKind::AgentSetting => Level::None,
            RuleKind::PolicyFile if is_watched && !root_is_frozen_anyway => Level::Watched,
            _ => Level::Kernel,
        }
    }

    fn open_network(
        &self,
        manifest: &Manifest,
        mode: Network,
        gateway: Gateway,
    ) -> Result<Gateway, CompileError> {
        let gateway = on_host::open_network(manifest, self.0, gateway)?;
        // It is the watcher that answers each `connect`.
        let has_way_out = mode == Network::Allowlist || !gateway.is_idle();
        if has_way_out && self.0.watch == Watch::Off {
            return Err(CompileError::UnwatchedGateway);
        }
        Ok(gateway)
    }

    fn fence(
        &self,
        inputs: &Inputs,
        target: &Target,
        plan: &Plan,
        _: &mut Remarks,
    ) -> Result<Fence> {
        let unwritable = unwritable(inputs, plan);
        let unreadable = unreadable(inputs, plan);
        let mut fence = Fence {
            abi: target.landlock_abi,
            reads: true,
            writes: inputs.manifest.contains_writes() || !unwritable.is_empty(),
            tcp: target.landlock_abi >= ABI_TCP && !plan.gateway.on_host.is_empty(),
            ..Fence::default()
        };
        for (path, area) in &plan.areas.0 {
            let (path, is_writable) = match area {
                Area::Link(_) | Area::Folder => continue,
                Area::Dev => {
                    fence.rules.push((path.clone(), Right::List));
                    fence
                        .rules
                        .extend(HARMLESS_DEVICES.map(|name| (path.join(name), Right::Device)));
                    continue;
                }
                Area::Device => {
                    fence.rules.push((path.clone(), Right::Device));
                    continue;
                }
                Area::Home(stored) => (stored, true),
                Area::Generated(stored) => (stored, false),
                Area::Read | Area::Proc => (path, false),
                Area::Write | Area::Cache | Area::Temp | Area::Private(_) => (path, true),
            };
            // The private home and temp folder lie in the hidden state folder, and are meant to.
            let is_private = !area.shows_host() || *path == target.temp;
            let is_overruled = |hidden| {
                !is_private
                    && plan.hold_on(path, hidden).is_some_and(|hold| hold.level == Level::Kernel)
            };
            if !is_overruled(true) {
                carve::allow(
                    &mut fence,
                    path,
                    Right::Read,
                    if is_private { NO_HOLES } else { &unreadable },
                )?;
            }
            if is_writable && !is_overruled(false) {
                carve::allow(
                    &mut fence,
                    path,
                    Right::Write,
                    if is_private { NO_HOLES } else { &unwritable },
                )?;
            }
        }
        carve::drop_needless_rules(&mut fence);
        Ok(fence)
    }

    fn powers(&self, inputs: &Inputs, target: &Target, plan: &Plan) -> Powers {
        // Seccomp can refuse Unix sockets, but cannot tell one from another.
        let sockets = plan.sockets == Sockets::Listed(Vec::new());
        let has_scopes = target.landlock_abi >= ABI_SCOPES;
        Powers {
            sockets,
            // The watcher leaves a `connect` to a Unix socket to the kernel, and its address can
            // then be swapped for one on the network.
            network: plan.gateway.on_host.is_empty() || sockets || target.landlock_abi >= ABI_TCP,
            devices: inputs.manifest.contains_writes(),
            privileges: true,
            signals: has_scopes,
            tree_kill: target.supervised && has_scopes,
        }
    }

    fn losses(&self, manifest: &Manifest, plan: &Plan) -> Vec<&'static str> {
        let mut lost = on_host::losses(manifest, plan);
        if manifest.contains_writes() {
            lost.push("/dev/shm, new terminals");
        }
        if plan.fence.writes && plan.fence.abi < ABI_TRUNCATE {
            lost.push("truncate(2), openat2(2)");
        }
        if plan.fence.frozen.contains(&plan.root) {
            lost.push("new entries in the folders above a protected path");
        }
        lost
    }
}

/// The holds, and the temp folders that mounts would have replaced.
fn unwritable(inputs: &Inputs, plan: &Plan) -> Holes {
    let held = plan.holds.iter().filter(|(_, hold)| hold.level == Level::Kernel);
    let mut holes: Holes = held.map(|(path, _)| path.clone()).collect();
    if inputs.manifest.contains_writes() {
        let outside = inputs.host.shared_temp().iter().filter(|dir| !dir.starts_with(&plan.root));
        holes.extend(outside.cloned());
    }
    holes
}

/// The holds that hide, and the devices and the home that mounts would have replaced.
fn unreadable(inputs: &Inputs, plan: &Plan) -> Holes {
    let hidden =
        plan.holds.iter().filter(|(_, hold)| hold.level == Level::Kernel && hold.rule.hides);
    let mut holes: Holes = hidden.map(|(path, _)| path.clone()).collect();
    if inputs.manifest.contains_writes() {
        holes.insert("/dev".into());
        if let Some((home, _)) = plan.areas.home() {
            holes.insert(home.to_owned());
        }
    }
    holes
}
