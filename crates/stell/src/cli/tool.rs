//! `stell tool`.

use std::io::{IsTerminal, Read};
use std::path::Path;

use serde_json::{Value, json};
use stell_policy::text::{count, shown};
use stell_policy::{Context, Error};
use stell_sandbox::sealed::{DESCRIPTORS, STREAM_BYTES};
use stell_sealed::{Change, Failure, Job, Limits, Outcome, Package, Record, Why};

use super::args::ToolAction;
use super::place::History;
use super::print::time;
use super::print::{self, Table};
use super::{BAD_INPUT, FINE, NEGATIVE, Shared};
use crate::run::new_id;
use crate::sealed::Sealed;

struct Tools {
    sealed: Sealed,
    json: bool,
}

fn invalid(error: Error) -> Failure {
    Failure { why: Why::Invalid, error }
}

pub(super) fn tool(shared: &Shared, action: ToolAction) -> u8 {
    // No policy is read: a package must be stoppable from a project whose policy is wrecked.
    let open = || Sealed::open((*History::open(shared)?).clone(), <_>::default());
    open().and_then(|sealed| Tools { sealed, json: shared.json }.perform(action)).unwrap_or_else(|Failure { why, error }| {
        if shared.json {
            print::json(&json!({"error": {"kind": why, "message": error.to_string(), "retryable": why == Why::Busy}}));
        }
        print::error(&crate::Error::failed(error));
        if matches!(why, Why::Refused | Why::Busy) { NEGATIVE } else { BAD_INPUT }
    })
}

impl Tools {
    fn perform(&self, action: ToolAction) -> Outcome<u8> {
        let (store, root) = (&self.sealed.store, &self.sealed.project.root);
        match action {
            ToolAction::Review { package } => self.review(&package),
            ToolAction::Approve { which, yes } => self.change(&which.name, Change::Approve, !yes),
            ToolAction::Activate(which) => self.change(&which.name, Change::Activate, false),
            ToolAction::Pause(which) => self.change(&which.name, Change::Pause, false),
            ToolAction::Revoke(which) if store.package(&which.name).is_ok() => {
                self.change(&which.name, Change::Revoke, false)
            }
            ToolAction::Revoke(which) => match self.sealed.revoke_replaced(&which.name)?.last() {
                Some(record) => Ok(self.report(record)),
                None => self.change(&which.name, Change::Revoke, false),
            },
            ToolAction::Quarantine(which) => self.change(&which.name, Change::Quarantine, false),
            ToolAction::Remove(which) => self.change(&which.name, Change::Remove, false),
            ToolAction::List => self.list(),
            ToolAction::Run { which, input, output, label } => {
                self.run(&which.name, &input, &output, &label.unwrap_or_default())
            }
            ToolAction::Jobs { job: Some(job) } => Ok(self.show(&store.job(root, &job)?)),
            ToolAction::Jobs { job: None } => {
                Ok(self.tabulate(&store.jobs(root)?, "this project has no job"))
            }
            ToolAction::Cancel { job } => {
                Ok(self.show(&self.sealed.cancel(store.job(root, &job)?)?))
            }
            ToolAction::Recover => {
                let jobs = self.sealed.recover()?;
                self.tabulate(&jobs, "there is nothing to recover");
                Ok(if jobs.iter().all(|job| job.output.is_some()) { FINE } else { NEGATIVE })
            }
        }
    }

    /// A name wins over a folder of the same name, which a command could have made.
    fn review(&self, wanted: &Path) -> Outcome<u8> {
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

    fn change(&self, name: &str, change: Change, asks: bool) -> Outcome<u8> {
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

    fn report(&self, record: &Record) -> u8 {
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

    fn list(&self) -> Outcome<u8> {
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

    fn run(&self, name: &str, input: &Path, output: &Path, label: &str) -> Outcome<u8> {
        let to_stdout = output == Path::new("-");
        check_destination(output, to_stdout, self.json).map_err(invalid)?;
        let mut bytes = Vec::new();
        let source: std::io::Result<Box<dyn Read>> = match input == Path::new("-") {
            true => Ok(Box::new(std::io::stdin())),
            false => std::fs::File::open(input).map(|file| Box::new(file) as _),
        };
        let read = source
            .and_then(|source| source.take(Limits::MOST.input_bytes + 1).read_to_end(&mut bytes));
        read.on("read", input).map_err(|error| invalid(error.with_hint("name a JSON file")))?;

        let (job, is_new) = self.sealed.run(name, &bytes, label)?;
        match &job.output {
            Some(text) if to_stdout && std::io::stdout().is_terminal() => {
                print::out(print::plain(text))
            }
            Some(text) if to_stdout => print::out(text),
            Some(text) => {
                stell_policy::state::deliver(output, text.as_bytes()).map_err(|error| {
                    error
                        .with_hint("the result is kept; run the same request with another --output")
                })?
            }
            None => {}
        }
        if self.json {
            let mut report = json!(job);
            report["repeated"] = (!is_new).into();
            print::json(&report);
        } else {
            let earlier =
                if is_new { "" } else { " (the same request as before, so nothing was run)" };
            print::note(format_args!("job {} {}{earlier}", job.id, self.verdict(&job)));
            if job.output.is_none() {
                print::err(&print::plain(&job.stderr));
            }
            if !is_new && !["succeeded", "running", "blocked"].contains(&&*job.state) {
                print::err("hint: for a new attempt, add --label with any text\n");
            }
        }
        Ok(if job.output.is_some() { FINE } else { NEGATIVE })
    }

    fn verdict(&self, job: &Job) -> String {
        match &job.reason {
            Some(reason) => format!("{}: {}", job.state, shown(reason)),
            None if job.state == "running" && !self.sealed.store.is_supervised(job) => {
                "running, but its stell has died; run `stell tool recover`".into()
            }
            None if job.recovered => format!("{}, as found by a recovery", job.state),
            None => job.state.clone(),
        }
    }

    fn tabulate(&self, jobs: &[Job], if_none: &str) -> u8 {
        if self.json {
            print::json(&json!({"jobs": Value::from_iter(jobs.iter().map(|job| json!(job)))}));
            return FINE;
        }
        for job in jobs {
            print::out(format!(
                "{}  {}  {}@{}  {}\n",
                job.id,
                time(job.admitted_ms as u64),
                job.name,
                job.version,
                self.verdict(job)
            ));
        }
        if jobs.is_empty() {
            print::note(if_none);
        }
        FINE
    }

    fn show(&self, job: &Job) -> u8 {
        if self.json {
            print::json(&json!(job));
            return FINE;
        }
        let mut table = Table::default();
        table.row("job", format_args!("{} {}", job.id, self.verdict(job)));
        table.row(
            "package",
            format_args!("{}@{}, sha256:{}", job.name, job.version, job.digests.package),
        );
        table.row("input", format_args!("sha256:{}", job.input_digest));
        table.row("admitted", time(job.admitted_ms as u64));
        table.row("cleanup", shown(&job.cleanup));
        for (label, text) in [
            ("stdout", &*job.stdout),
            ("stderr", &job.stderr),
            ("output", job.output.as_deref().unwrap_or_default()),
        ] {
            text.lines()
                .zip([label].into_iter().chain(std::iter::repeat("")))
                .for_each(|(line, label)| table.row(label, shown(line)));
        }
        table.print();
        FINE
    }
}

/// What would keep the result from being delivered is said before there is a job.
fn check_destination(output: &Path, to_stdout: bool, json: bool) -> Result<(), Error> {
    let folder = output.parent().filter(|folder| *folder != Path::new("")).unwrap_or(".".as_ref());
    let is_writable = |path: &Path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
    let cause = match output.symlink_metadata() {
        _ if to_stdout && json => "--json has standard output already",
        _ if to_stdout => return Ok(()),
        Ok(found) if !found.is_file() => "it is a link, a folder or a device",
        _ if !folder.is_dir() || stell_policy::paths::bytes(output).ends_with(b"/") => {
            "its folder does not exist"
        }
        Ok(_) if !is_writable(output) => "it is read-only",
        _ if !is_writable(folder) => "its folder is read-only",
        _ => return Ok(()),
    };
    Err(Error::new(format!("cannot write the output to {}: {cause}", shown(output)))
        .with_hint("name a file, or - for standard output"))
}
