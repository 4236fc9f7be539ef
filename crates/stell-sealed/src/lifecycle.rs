//! What has been decided about each package.
//!
//! ```text
//! reviewed -> approved -> active <-> paused      quarantined, revoked or removed, from any
//! ```

use std::path::{Path, PathBuf};

use rusqlite::params;
use stell_base::Error;
use stell_base::text::{sha256, shown};

use crate::runtime::{self, profile_digest};
use crate::tree::manifest_of;
use crate::{Digests, Failure, Outcome, Package, Record, Store};

/// A step in a package's life, after its review.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// Binds the user to its digests.
    Approve,
    /// Lets it run.
    Activate,
    /// Stops it until it is activated.
    Pause,
    /// Stops it until it is reviewed and approved again.
    Quarantine,
    /// Stops its digest for good.
    Revoke,
    /// Stops it, and deletes its files.
    Remove,
}

impl Change {
    /// The state that it leads to, and those in which there is nothing for it to do.
    fn states(self) -> &'static [&'static str] {
        match self {
            Self::Approve => &["approved", "active", "paused"],
            Self::Activate => &["active"],
            Self::Pause => &["paused"],
            Self::Quarantine => &["quarantined"],
            Self::Revoke => &["revoked"],
            Self::Remove => &["removed"],
        }
    }

    fn can_follow(self, state: &str) -> bool {
        match self {
            Self::Approve => state == "reviewed",
            Self::Activate => ["approved", "paused"].contains(&state),
            Self::Pause => ["approved", "active"].contains(&state),
            Self::Quarantine => !["revoked", "removed"].contains(&state),
            Self::Revoke | Self::Remove => true,
        }
    }

    /// Whether it gives authority, as opposed to taking it away.
    pub fn grants(self) -> bool {
        matches!(self, Self::Approve | Self::Activate)
    }
}

impl Store {
    /// Every package, by name.
    pub fn packages(&self) -> Outcome<Vec<Record>> {
        let mut query = self.db.prepare("SELECT * FROM packages ORDER BY name")?;
        Ok(query.query_map([], Record::from_row)?.collect::<Result<_, _>>()?)
    }

    fn find(&self, name: &str) -> Outcome<Option<Record>> {
        let mut query = self.db.prepare("SELECT * FROM packages WHERE name = ?")?;
        Ok(query.query_map([name], Record::from_row)?.next().transpose()?)
    }

    /// The package that `wanted` names, as `NAME`, `NAME@VERSION` or `NAME@DIGEST`.
    pub fn package(&self, wanted: &str) -> Outcome<Record> {
        let (name, version) =
            wanted.split_once('@').map_or((wanted, None), |(name, version)| (name, Some(version)));
        let record = self.find(name)?.ok_or_else(|| {
            let message = format!("no package named {} has been reviewed", shown(name));
            match Package::bundled(name) {
                Some(_) => {
                    Failure::refused(message, format!("start with `stell tool review {name}`"))
                }
                None => Failure::invalid(Error::new(message).with_hint(
                    "`stell tool list` shows them, and `stell tool review DIR` adds one",
                )),
            }
        })?;
        match version.filter(|version| !record.is(version)) {
            None => Ok(record),
            Some(version) => Err(Failure::refused(
                format!(
                    "version {} of {name} is not the one that was last reviewed, which is {} ({:.12})",
                    shown(version),
                    record.spec.version,
                    record.digests.package
                ),
                "name that version, or review the other",
            )),
        }
    }

    /// The folder of the reviewed copy, its manifest, and the runtime's folder and manifest.
    pub fn contents(&self, record: &Record) -> [(PathBuf, String); 2] {
        self.trees(&record.digests).map(|tree| (tree.folder.clone(), tree.manifest()))
    }

    /// The package as it was stored at its review.
    pub fn reviewed_copy(&self, record: &Record) -> Outcome<Package> {
        let [copy, _] = self.trees(&record.digests);
        copy.verify().map_err(|error| {
            Failure::refused(error.to_string(), "review the package's own folder again")
        })?;
        Ok(Package::load(&copy.folder)?)
    }

    fn refuse_revoked(&self, name: &str, digest: &str) -> Outcome<()> {
        match self.db.prepare("SELECT 1 FROM revoked WHERE package = ?")?.exists([digest])? {
            false => Ok(()),
            true => Err(Failure::refused(
                format!("this digest of {name} is revoked"),
                "a revoked digest cannot come back; only another version of the package can",
            )),
        }
    }

    /// Fails unless `record`'s approval is this user's, and for the profile that this stell has.
    fn check_binding(&self, record: &Record) -> Outcome<()> {
        let (name, again) = (&record.spec.name, "review and approve it again");
        self.refuse_revoked(name, &record.digests.package)?;
        match record.owner.filter(|owner| *owner != self.host.uid) {
            Some(owner) => Err(Failure::refused(
                format!(
                    "the package {name} was approved by user {owner}, and you are user {}",
                    self.host.uid
                ),
                again,
            )),
            None if record.digests.profile != profile_digest() => Err(Failure::refused(
                format!(
                    "the package {name} was reviewed under another profile than this stell has"
                ),
                again,
            )),
            None => Ok(()),
        }
    }

    /// [`Store::package`], if this user may run it now.
    pub(crate) fn runnable(&self, wanted: &str) -> Outcome<Record> {
        let record = self.package(wanted)?;
        if record.state != "active" {
            return Err(record.refusal());
        }
        self.check_binding(&record).map(|()| record)
    }

    /// Stores `package` with a runtime for it. Says whether that changed what is on record: if it
    /// did, any approval is gone. `project` is where no interpreter is taken from.
    pub fn review(&self, package: &Package, project: &Path) -> Outcome<(Record, bool)> {
        let (name, own) = (&package.spec.name, sha256(manifest_of(&package.files)));
        self.refuse_revoked(name, &own)?;
        let runtime = runtime::build(package, &self.host, project).map_err(Failure::invalid)?;
        let digests = Digests {
            package: own,
            runtime: sha256(manifest_of(&runtime)),
            profile: profile_digest(),
        };
        let _files = self.lock_files()?;
        self.trees(&digests)
            .iter()
            .zip([&package.files, &runtime])
            .try_for_each(|(tree, files)| tree.store(files))?;
        let (old, changed) = self.write(|| {
            self.refuse_revoked(name, &digests.package)?;
            let old = self.find(name)?;
            let stands = |old: &Record| {
                old.digests == digests
                    && !["quarantined", "removed"].contains(&&*old.state)
                    && self.check_binding(old).is_ok()
            };
            if old.as_ref().is_some_and(stands) {
                return Ok((None, false));
            }
            let (spec, epoch) = (
                serde_json::json!(package.spec).to_string(),
                old.as_ref().map_or(0, |old| old.epoch + 1),
            );
            self.db.execute(
                "INSERT INTO replaced SELECT * FROM packages WHERE name = ? AND package != ?",
                [name, &digests.package],
            )?;
            self.db.execute(
                "REPLACE INTO packages VALUES (?, ?, ?, ?, ?, 'reviewed', NULL, ?)",
                params![name, spec, digests.package, digests.runtime, digests.profile, epoch],
            )?;
            Ok((old, true))
        })?;
        old.iter().try_for_each(|old| self.release(&old.digests))?;
        Ok((self.package(name)?, changed))
    }

    /// Whether `change` has anything to do to `record`. Fails if it cannot be made.
    pub fn would_change(&self, record: &Record, change: Change) -> Outcome<bool> {
        let is_done = change.states().contains(&&*record.state);
        if !is_done && !change.can_follow(&record.state) {
            return Err(record.refusal());
        }
        if change.grants() {
            self.check_binding(record)?;
        }
        Ok(!is_done)
    }

    /// Makes `change` to the package that was `seen`. Only what takes authority away goes ahead if
    /// the package has changed since.
    pub fn change(&self, seen: &Record, change: Change) -> Outcome<Record> {
        let name = &seen.spec.name;
        if change.grants() {
            self.verify(&seen.digests)
                .map_err(|error| Failure::refused(error.to_string(), "if that is about a folder, close it to others; otherwise review the package again"))?;
        }
        let record = self.write(|| {
            let now = self.package(name)?;
            if change.grants() && now.epoch != seen.epoch {
                return Err(Failure::refused(
                    format!("the package {name} has changed meanwhile"),
                    "look at it again with `stell tool review`",
                ));
            }
            if self.would_change(&now, change)? {
                let owner = if change == Change::Approve { Some(self.host.uid) } else { now.owner };
                let update =
                    "UPDATE packages SET state = ?, owner = ?, epoch = epoch + 1 WHERE name = ?";
                self.db.execute(update, params![change.states()[0], owner, name])?;
            }
            if change == Change::Revoke {
                self.db
                    .execute("INSERT OR IGNORE INTO revoked VALUES (?)", [&now.digests.package])?;
            }
            self.package(name)
        })?;
        if change == Change::Remove {
            let _files = self.lock_files()?;
            self.release(&record.digests)?;
        }
        Ok(record)
    }

    /// Revokes the packages that `NAME@VERSION` or `NAME@DIGEST` named before a later review replaced them.
    pub fn revoke_replaced(&self, wanted: &str) -> Outcome<Vec<Record>> {
        let Some((name, version)) = wanted.split_once('@') else { return Ok(Vec::new()) };
        self.write(|| {
            let mut query =
                self.db.prepare("SELECT * FROM replaced WHERE name = ? GROUP BY package")?;
            let mut records: Vec<Record> =
                query.query_map([name], Record::from_row)?.collect::<Result<_, _>>()?;
            records.retain(|record| record.is(version));
            for record in &mut records {
                self.db.execute(
                    "INSERT OR IGNORE INTO revoked VALUES (?)",
                    [&record.digests.package],
                )?;
                record.state = "revoked".into();
            }
            Ok(records)
        })
    }

    /// Deletes those of the two stored folders that no package uses.
    fn release(&self, digests: &Digests) -> Outcome<()> {
        let mut used = self.db.prepare(
            "SELECT 1 FROM packages WHERE state != 'removed' AND ? IN (package, runtime)",
        )?;
        for (tree, digest) in self.trees(digests).iter().zip([&digests.package, &digests.runtime]) {
            if !used.exists([digest])? {
                tree.remove()?;
            }
        }
        Ok(())
    }
}
