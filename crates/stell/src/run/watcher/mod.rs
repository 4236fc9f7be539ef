//! The watcher: names each denial, refuses what mounts cannot, and has the journal keep each
//! path's old state just before it changes.

mod denials;
mod keeper;
mod quiet;
mod review;
mod ruling;

use std::collections::{BTreeSet, HashSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::FileType;
use rustix::io::Errno;
use stell_base::paths::exists;
use stell_changes::{Intent, Journal, Refusal};
use stell_git::Becomes;
use stell_net::Traffic;
use stell_plan::{Denial, Network, PlainFolder, Plan, Sockets, Verdict, Watch};
use stell_sandbox::{Action, Observer, Place, Remounter};

pub(crate) use denials::Suggestions;
pub(crate) use review::{Review, vet};

use crate::run::authorship::Authorship;
use denials::Denials;
use keeper::Keeper;
use quiet::Unsettled;

/// Lets the call go on, or refuses it.
type Answer<T = ()> = Result<T, Errno>;

pub(crate) struct Watcher {
    plan: Arc<Plan>,
    journal: Journal,
    /// The gateway, which hears of connections that miss its doors.
    traffic: Option<Arc<Traffic>>,
    denials: Denials,
    authorship: Authorship,
    /// What the run wrote in its private home, relative to it.
    private_home: BTreeSet<PathBuf>,
    /// The last folder that a call named.
    last_folder: (PathBuf, Option<PlainFolder>),
    /// The work trees of the repositories that the run has made.
    new_repos: Vec<PathBuf>,
    /// The sockets that the run has bound.
    own_sockets: HashSet<PathBuf>,
    unsettled: Unsettled,
    keeper: Keeper,
    /// Whether the run has tried to change anything.
    active: bool,
    /// The thread whose call is being decided.
    thread: u32,
}

impl Watcher {
    pub(crate) fn new(
        plan: Arc<Plan>,
        journal: Journal,
        traffic: Option<Arc<Traffic>>,
        authorship: Authorship,
    ) -> Self {
        Self {
            keeper: Keeper::new(plan.clone()),
            active: plan.watch == Watch::Off,
            plan,
            journal,
            traffic,
            authorship,
            denials: Denials::default(),
            private_home: BTreeSet::new(),
            last_folder: Default::default(),
            new_repos: Vec::new(),
            own_sockets: HashSet::new(),
            unsettled: Unsettled::default(),
            thread: 0,
        }
    }

    /// Lets it mount again what the host replaces.
    pub(crate) fn remount_with(&mut self, remounter: Remounter) {
        self.keeper.arm(remounter);
    }

    /// What goes into an overlay is judged when it is applied. Here a refusal is only named.
    fn is_staged(&mut self, action: &Action) -> bool {
        let places = match action {
            Action::Write(place)
            | Action::Remove(place)
            | Action::Mode(place)
            | Action::Metadata(place) => [place, place],
            // A socket that the run binds must be known for its own.
            Action::Make(place, kind) if *kind != FileType::Socket => [place, place],
            Action::Rename { from, to, .. } | Action::Link { from, to } => [from, to],
            _ => return false,
        };
        let staged = places.iter().all(|place| self.plan.stages(&place.path));
        let is_harmless = matches!(action, Action::Make(place, _) if place.kind.is_some());
        if let Some(held) = places
            .iter()
            .find(|it| staged && !is_harmless && self.plan.hold_on(&it.path, false).is_some())
        {
            self.denials.add("write", &held.path, self.plan.may_write(&held.path, exists));
        }
        staged
    }

    fn act(&mut self, action: Action) -> Answer {
        match action {
            _ if !self.plan.overlays.is_empty() && self.is_staged(&action) => Ok(()),
            Action::Make(place, _) | Action::Link { to: place, .. }
                if place.kind.is_some_and(|kind| kind != FileType::Unknown) =>
            {
                Ok(())
            }
            Action::Make(place, kind) => self.make(&place, kind),
            Action::Write(place)
                if !matches!(
                    place.kind,
                    None | Some(FileType::RegularFile | FileType::Unknown)
                ) =>
            {
                Ok(())
            }
            Action::Write(place) => self.change(&place, Becomes::Unknown, Intent::Write),
            Action::Remove(place) => self.change(&place, Becomes::Missing, Intent::Remove),
            Action::Mode(place) if self.may_restat(&place)? => self.keep(&place.path, Intent::Keep),
            Action::Mode(_) => Ok(()),
            Action::Metadata(place) => self.may_restat(&place).map(drop),
            Action::Rename { from, to, swaps } => self.rename(&from, &to, swaps),
            Action::Link { from, to } => self.link(&from, &to),
            Action::Read(place) => self.note_read("read", &place),
            Action::Execute(place) => self.note_read("execute", &place),
            Action::ConnectPath(place) => self.connect(&place),
            Action::ConnectAddress(address) => {
                self.note_dial(address);
                Ok(())
            }
            Action::Unreadable(errno) => {
                self.denials.add_text(
                    "write",
                    "an unknown path".as_ref(),
                    format!("the watcher cannot read the call: {errno}"),
                );
                Err(Errno::ACCESS)
            }
        }
    }

    fn make(&mut self, place: &Place, kind: FileType) -> Answer {
        let becomes = if kind == FileType::Directory { Becomes::Folder } else { Becomes::Unknown };
        if self.may_create(&place.path, becomes, kind == FileType::Symlink)? {
            self.keep(
                &place.path,
                if place.kind.is_none() { Intent::Create } else { Intent::Write },
            )?;
        }
        self.own_sockets.extend((kind == FileType::Socket).then(|| place.path.clone()));
        Ok(())
    }

    fn change(&mut self, place: &Place, becomes: Becomes, intent: Intent) -> Answer {
        if self.may_change(place, becomes)? { self.keep(&place.path, intent) } else { Ok(()) }
    }

    fn link(&mut self, from: &Place, to: &Place) -> Answer {
        // A second name would be a way to write to the first. Reading by it gains nothing.
        let on_host =
            self.plan.areas.writes(&from.path) && self.may_change(from, Becomes::Unknown)?;
        if self.may_create(
            &to.path,
            Becomes::File(&from.path),
            from.kind == Some(FileType::Symlink),
        )? || on_host
        {
            self.keep_move(from, to, &[], Intent::Remove)?;
        }
        Ok(())
    }

    fn rename(&mut self, from: &Place, to: &Place, swaps: bool) -> Answer {
        let sides = [(from, to), (to, from)];
        let mut moves = Vec::new();
        for (from, to) in sides.into_iter().take(if swaps { 2 } else { 1 }) {
            let leaves = self.may_change(from, Becomes::Missing)?;
            if from.kind.is_none() {
                return Ok(());
            }
            // Only a path that means the same outside can be listed from here.
            let is_real = leaves || self.plan.is_private(&from.path);
            let entries = if is_real { self.entries_of(from)? } else { Vec::new() };
            if self.may_move(from, to, &entries)? || leaves {
                moves.push((from, to, entries));
            }
        }
        let replaced = if swaps { Intent::Keep } else { Intent::Remove };
        moves.iter().try_for_each(|(from, to, entries)| self.keep_move(from, to, entries, replaced))
    }

    fn entries_of(&mut self, folder: &Place) -> Answer<Vec<PathBuf>> {
        if !matches!(folder.kind, Some(FileType::Directory | FileType::Unknown)) {
            return Ok(Vec::new());
        }
        if let Some(rule) = self.plan.rule_beneath(&folder.path) {
            self.denials.add_text(
                "write",
                &folder.path,
                format!("it is on the way to a protected path: {rule}"),
            );
            return Err(Errno::BUSY);
        }
        Journal::entries_beneath(&folder.path)
            .map_err(|error| self.refuse_unkept(&folder.path, error.into()))
    }

    fn keep(&mut self, path: &Path, intent: Intent) -> Answer {
        if intent != Intent::Create {
            self.check_authorship([path.into()])?;
        }
        if self.journal.keep(path, intent).map_err(|refusal| self.refuse_unkept(path, refusal))? {
            self.unsettled.add(path);
        }
        Ok(())
    }

    fn keep_move(
        &mut self,
        from: &Place,
        to: &Place,
        entries: &[PathBuf],
        replaced: Intent,
    ) -> Answer {
        let sides =
            [from, to].into_iter().filter(|side| side.kind.is_some()).map(|side| side.path.clone());
        self.check_authorship(sides.chain(entries.iter().map(|entry| from.path.join(entry))))?;
        let kept = self.journal.keep_move(&from.path, &to.path, entries, replaced);
        if kept.map_err(|refusal| self.refuse_unkept(&to.path, refusal))? {
            entries.iter().for_each(|entry| self.unsettled.add(&to.path.join(entry)));
            [from, to].iter().for_each(|side| self.unsettled.add(&side.path));
        }
        self.own_sockets.extend(self.own_sockets.contains(&from.path).then(|| to.path.clone()));
        Ok(())
    }

    fn check_authorship(&mut self, paths: impl IntoIterator<Item = PathBuf>) -> Answer {
        let objection = self.authorship.objection(paths, |path| self.journal.has_touched(path));
        let Some((path, verdict)) = objection else { return Ok(()) };
        self.denials.add("write", &path, verdict);
        Err(Errno::PERM)
    }

    /// A change that could not be undone does not happen.
    fn refuse_unkept(&mut self, path: &Path, refusal: Refusal) -> Errno {
        let (reason, errno) = match refusal {
            Refusal::Full => (
                "it could not be undone within undo.max_size; raise that in stell.yaml".into(),
                Errno::DQUOT,
            ),
            Refusal::Failed(error) => (
                format!("its old state could not be kept for undo: {error}"),
                Errno::from_io_error(&error).unwrap_or(Errno::IO),
            ),
        };
        self.denials.unkept.get_or_insert_with(|| reason.clone());
        self.denials.add_text("write", path, reason);
        errno
    }

    /// Mounts cover the host's sockets that were there at the start. This covers later ones.
    fn connect(&mut self, place: &Place) -> Answer {
        let (plan, path) = (&self.plan, &place.path);
        let verdict = plan.may_connect_socket(path);
        if verdict.allowed() || self.own_sockets.contains(path) {
            return Ok(());
        }
        let in_reach = place.kind == Some(FileType::Socket)
            && plan.areas.shows(path)
            && plan.sockets != Sockets::Open;
        if in_reach && stell_policy::is_live_socket(path) {
            self.denials.add("connect", path, verdict);
            return Err(Errno::ACCESS);
        }
        if plan.watch == Watch::Everything && path.exists() && !in_reach {
            self.denials.add("connect", path, verdict);
        }
        Ok(())
    }

    /// The kernel refuses these. They are only named.
    fn note_dial(&mut self, address: SocketAddr) {
        let (plan, ip) = (&self.plan, address.ip());
        let own = plan.mounts() && (ip.is_loopback() || ip.is_unspecified());
        match (plan.network, &self.traffic) {
            (Network::Allowlist, Some(traffic)) => traffic.note_dial(address),
            (Network::None, _) if plan.watch == Watch::Everything && !own => {
                let verdict = Verdict::Denied(Denial::Other("there is no network"));
                self.denials.add("connect", address.to_string().as_ref(), verdict);
            }
            _ => {}
        }
    }

    fn note_read(&mut self, action: &'static str, place: &Place) -> Answer {
        if self.plan.watch != Watch::Everything || place.by_descriptor {
            return Ok(());
        }
        let verdict = self.plan.may_read(&place.path);
        let refused = match &verdict {
            Verdict::Allowed(_) => false,
            Verdict::Denied(Denial::Held(_)) => true,
            Verdict::Denied(_) if !self.plan.mounts() => true,
            _ => place.kind.is_none() && !place.path.starts_with("/proc"),
        };
        if refused && place.path.exists() {
            self.denials.add(action, &place.path, verdict);
        }
        Ok(())
    }
}

impl Observer for Watcher {
    fn decide(&mut self, thread: u32, action: Action) -> Option<Errno> {
        (self.thread, self.active) = (thread, true);
        self.unsettled.note_call(thread);
        self.act(action).err()
    }

    fn patience(&mut self) -> Option<Duration> {
        self.keeper.start_when_due().into_iter().chain(self.unsettled.patience()).min()
    }

    fn idle(&mut self) {
        self.unsettled.settle_some(&mut self.journal);
    }
}
