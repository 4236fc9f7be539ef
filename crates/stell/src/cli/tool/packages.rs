//! The commands about packages.

use std::path::Path;

use serde_json::json;
use stell_base::Error;
use stell_base::text::{count, shown};
use stell_sandbox::sealed::{DESCRIPTORS, STREAM_BYTES};
use stell_sealed::{Change, Limits, Outcome, Package, Record};

use super::{Tools, invalid};
use crate::cli::print::{self, Table};
use crate::cli::{FINE, NEGATIVE};
use crate::run::new_id;

impl Tools {
    /// A name wins over a folder of the same name, which a command could have made.
    pub(super) fn review(&self, wanted: &Path) -> Outcome<u8> {
        let (store, host) = (&self.sealed.store, &self.sealed.project.host);
        let name = wanted.to_str().filter(|name| !name.contains('/')).unwrap_or_default();
        let known = if name.contains('@') && !wanted.is_dir() {
            Some(store.package(name)?)
        } else {
            store.package(name).ok()
        };
        let known = known.filter(|record| record.state != "removed");
        let name = name.split('@').next().unwrap_or_default();
        let package = match (Package::bundled(name), known) {
            (Some(bundled), _) => bundled,
            (None, Some(record)) => {
                if wanted.is_dir() {
                    print::note(format_args!(
                        "this is the copy that was reviewed before; for the folder, review ./{name}"
                    ));
                }
                store.reviewed_copy(&record)?
            }
            (None, None) if wanted.is_dir() => {
                Package::load(&host.resolve(host.cwd.join(wanted)).real).map_err(invalid)?
            }
            (None, None) => {
                let error =
                    Error::new(format!("{} is neither a package nor a folder", shown(wanted)));
                return Err(invalid(
                    error.with_hint("name json-format, or a folder with tool.yaml and main.py"),
                ));
            }
        };
        let was_approved = store
            .package(&package.spec.name)
            .is_ok_and(|old| ["approved", "active", "paused"].contains(&&*old.state));
        let record = self.sealed.review(&package)?;
        if was_approved && record.state == "reviewed" {
            print::warning(
                "its files, Python or the profile differ from what was approved, so it cannot run until it is approved again",
            );
        }
        let obstacle = store.obstacle(&record, new_id()?.as_str()).map(|error| error.to_string());
        if self.json {
            let ([(copy, files), (runtime, _)], mut report) =
                (store.contents(&record), json!(record));
            let files = files
                .lines()
                .filter_map(|line| line.split_once("  "))
                .map(|(digest, name)| (name, digest));
            report["files"] = files.collect();
            report["permissions"] =
                json!({"network": false, "environment": false, "secrets": false});
            (report["package_path"], report["runtime_path"], report["blocked"]) =
                (shown(copy).into(), shown(runtime).into(), obstacle.into());
            print::json(&report);
            return Ok(FINE);
        }
        self.describe(&record).print();
        obstacle.iter().for_each(|cause| {
            print::warning(format_args!("its jobs will be blocked on this host: {cause}"))
        });
        if record.state == "reviewed" {
            print::note(format_args!(
                "read the copy, then run `stell tool approve {}@{:.12}`",
                record.spec.name, record.digests.package
            ));
        }
        Ok(FINE)
    }

    fn describe(&self, record: &Record) -> Table {
        let (Record { spec, digests, .. }, mut table) = (record, Table::default());
        let Limits { input_bytes, output_bytes, depth, nodes, cpu_seconds, memory_bytes, wall_ms } =
            spec.limits;
        let [(copy, files), (runtime, manifest)] = self.sealed.store.contents(record);
        let python = std::fs::read_to_string(runtime.join("VERSION")).unwrap_or_default();
        table.row(
            "name",
            format_args!("{}, version {} ({})", spec.name, spec.version, record.state),
        );
        table.row("about", shown(&spec.description));
        table.row(
            "input",
            format_args!("{}, at most {input_bytes} bytes", shown(spec.input_schema.to_string())),
        );
        table.row(
            "output",
            format_args!("{}, at most {output_bytes} bytes", shown(spec.output_schema.to_string())),
        );
        table.row("permitted", "no network, no environment, no secrets, no other file");
        table.row("limits", format_args!("depth {depth}, {nodes} nodes, {cpu_seconds} s of CPU, {wall_ms} ms in all, {memory_bytes} bytes of memory,"));
        table.row(
            "",
            format_args!(
                "{DESCRIPTORS} descriptors, {STREAM_BYTES} bytes on each of stdout and stderr"
            ),
        );
        table.row("copy", shown(copy));
        files
            .lines()
            .filter_map(|line| line.split_once("  "))
            .for_each(|(_, name)| table.row("", shown(name)));
        table.row("package", format_args!("sha256:{}", digests.package));
        table.row(
            "runtime",
            format_args!(
                "sha256:{} (CPython {}, {})",
                digests.runtime,
                shown(python),
                count(manifest.lines().count(), "file")
            ),
        );
        table.row("profile", format_args!("sha256:{}", digests.profile));
        table
    }

    pub(super) fn change(&self, name: &str, change: Change, asks: bool) -> Outcome<u8> {
        let seen = self.sealed.store.package(name)?;
        if self.sealed.store.would_change(&seen, change)? && asks {
            let no_terminal = || {
                invalid(
                    Error::new("there is no terminal to confirm this on")
                        .with_hint("if you agree with the review, add --yes"),
                )
            };
            if !print::confirm(&format!("{}Approve this?", self.describe(&seen).text()))
                .ok_or_else(no_terminal)?
            {
                print::note("nothing was approved");
                return Ok(NEGATIVE);
            }
        }
        Ok(self.report(&self.sealed.change(&seen, change)?))
    }

    pub(super) fn report(&self, record: &Record) -> u8 {
        let (name, state) = (&record.spec.name, &record.state);
        let next = if state == "approved" {
            format!("; let it run with `stell tool activate {name}`")
        } else {
            String::new()
        };
        match self.json {
            true => print::json(&json!(record)),
            false => {
                print::out(format!("{name}@{:.12} is {state}{next}\n", record.digests.package))
            }
        }
        FINE
    }

    pub(super) fn list(&self) -> Outcome<u8> {
        let records = self.sealed.store.packages()?;
        if self.json {
            print::json(&json!({"packages": records}));
            return Ok(FINE);
        }
        for Record { spec, digests, state, .. } in &records {
            print::out(format!(
                "{state:<11}  {:.12}  {}@{}\n",
                digests.package, spec.name, spec.version
            ));
        }
        if records.is_empty() {
            print::note("no package has been reviewed; try `stell tool review json-format`");
        }
        Ok(FINE)
    }
}
