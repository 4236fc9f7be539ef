//! `stell verify` and `stell receipt`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stell_base::paths::{lexical, read_bounded, resolve};
use stell_base::text::{count, shell_word, shown};
use stell_base::{Context, Error, Result, RunId};
use stell_ledger::{
    Author, Break, Checks, Entry, Keys, Ledger, PublicKey, Receipt, Statement, Status, Subject,
    Verification,
};
use stell_policy::project_root;

use super::args::VerifyArgs;
use super::place::History;
use super::print::time;
use super::{FINE, NEGATIVE, Shared, print};
use crate::evidence::{name_in, written_at};

const LARGEST_RECEIPT: u64 = 1 << 30;

/// An answer, for people and as JSON.
struct Finding {
    holds: bool,
    lines: Vec<String>,
    json: Value,
}

pub(super) fn verify(shared: &Shared, args: &VerifyArgs) -> Result<u8> {
    let mut finding = match &args.receipt {
        Some(file) => verify_receipt(shared, file, args)?,
        None => verify_ledger(&History::open(shared)?, args)?,
    };
    finding.json["ok"] = finding.holds.into();
    let text: String = finding.lines.iter().map(|line| format!("{line}\n")).collect();
    match (shared.json, finding.json["head"].as_str()) {
        (true, _) => print::json(&finding.json),
        (_, Some(head)) if args.head && finding.holds => print::out(format!("{head}\n")),
        // What is kept from `--head` must never be the head of a broken ledger.
        _ if args.head => print::err(&text),
        _ => print::out(text),
    }
    Ok(if finding.holds { FINE } else { NEGATIVE })
}

fn verify_ledger(history: &History, args: &VerifyArgs) -> Result<Finding> {
    let (ledger, key) =
        (Ledger::new(&history.folder), Keys::new(&history.host.state.real).find(None));
    let path = args.path.as_ref().map(|path| locate(&history.base, path));
    let name = path.as_ref().map(|path| name_in(&history.root, path));
    let (mut aborted, mut search) = (0, Search::default());
    let verify = || {
        let (key, min_schema) = (key?, args.min_schema);
        let checks = Checks {
            min_schema,
            expect_head: args.expect_head.as_deref().map(str::parse).transpose()?,
        };
        let mut verified = ledger.verify(key.as_ref(), &checks, |entry| {
            aborted += usize::from(entry.status == Status::Aborted);
            name.iter().for_each(|name| search.consider(&ledger, entry, name));
        })?;
        // The signed head vouches for it already. An answer about one file can afford both checks.
        let writer = search.writer.as_ref().map(|(index, it)| {
            (*index, ledger.signed_receipt(&it.predicate.run, key.as_ref(), min_schema))
        });
        let unsigned = writer
            .and_then(|(index, receipt)| Some(Break { index: Some(index), cause: receipt.err()? }));
        verified.broken = verified.broken.or(search.broken.take()).or(unsigned);
        Ok(verified)
    };
    let verified = { verify }().unwrap_or_else(|error: Error| Verification {
        broken: Some(Break { index: None, cause: error.to_string() }),
        ..Verification::default()
    });
    let (mut finding, Search { writer, unseen, .. }) =
        (describe_ledger(&verified, aborted), search);
    if let Some((path, name)) = path.zip(name).filter(|_| finding.holds) {
        let file = describe_file(writer.as_ref().map(|(_, statement)| statement), &path, &name);
        let caveat = (unseen > 0).then(|| {
            format!("{} on record since, and did not list their files", count(unseen, "run"))
        });
        finding.lines = file.lines.into_iter().chain(caveat).chain(finding.lines).collect();
        (finding.holds, finding.json["file"]) = (file.holds, file.json);
    }
    Ok(finding)
}

/// Looks for the last run that wrote one file.
#[derive(Default)]
struct Search {
    /// That run's entry and receipt.
    writer: Option<(u64, Statement)>,
    /// How many later runs did not list their files.
    unseen: usize,
    broken: Option<Break>,
}

impl Search {
    fn consider(&mut self, ledger: &Ledger, entry: &Entry, name: &str) {
        let statement = match entry.status {
            Status::Refused => return,
            Status::Finished => {
                Receipt::read(&ledger.receipt_path(&entry.run), 0).map(|it| it.statement)
            }
            _ => return self.unseen += 1,
        };
        match statement {
            Err(cause) => drop(self.broken.get_or_insert(Break {
                index: Some(entry.index),
                cause: format!("its receipt: {cause}"),
            })),
            Ok(statement) if mentions(&statement, name) => {
                // A run that only saw someone else write this is not who wrote it.
                let known = self
                    .writer
                    .as_ref()
                    .and_then(|(_, earlier)| subject(earlier, name))
                    .map(Subject::written);
                if !subject(&statement, name)
                    .is_some_and(|file| file.is_shared() && Some(file.written()) == known)
                {
                    (self.writer, self.unseen) = (Some((entry.index, statement)), 0);
                }
            }
            Ok(statement) => self.unseen += usize::from(!saw_all(&statement)),
        }
    }
}

fn subject<'a>(statement: &'a Statement, name: &str) -> Option<&'a Subject> {
    statement.subject.iter().find(|file| file.name == name)
}

fn describe_ledger(verified: &Verification, aborted: usize) -> Finding {
    let Verification { head, broken, torn, pending } = verified;
    let entries =
        if head.count == 1 { "1 entry".into() } else { format!("{} entries", head.count) };
    let of_them = if aborted > 0 { format!(", {aborted} aborted") } else { String::new() };
    let (status, line) = match broken {
        Some(Break { index: Some(index), cause }) => {
            ("broken", format!("broken at entry {index}: {cause}"))
        }
        Some(Break { index: None, cause }) => ("broken", format!("broken: {cause}")),
        None if *torn => (
            "torn",
            format!(
                "torn: a crash cut the last line short, and the next run drops it; {entries} verified{of_them}"
            ),
        ),
        None if head.count == 0 => ("ok", "ok: the ledger has no entry yet".into()),
        None => ("ok", format!("ok: {entries} verified{of_them}")),
    };
    let waiting =
        pending.iter().map(|it| format!("run {} has no entry yet: {}", it.run, it.status));
    let json = json!({
        "status": status,
        "entries": head.count,
        "aborted": aborted,
        "head": broken.is_none().then(|| head.to_string()),
        "index": broken.as_ref().and_then(|it| it.index),
        "reason": broken.as_ref().map(|it| &it.cause),
        "pending": pending.iter().map(|it| json!({"run": it.run, "status": it.status})).collect::<Value>(),
    });
    Finding { holds: broken.is_none(), lines: [line].into_iter().chain(waiting).collect(), json }
}

fn mentions(statement: &Statement, name: &str) -> bool {
    subject(statement, name).is_some() || statement.predicate.deleted.iter().any(|it| it == name)
}

/// Whether the run had a watcher, and so knows which files it wrote.
fn saw_all(statement: &Statement) -> bool {
    use stell_plan::{Guarantee, Level};
    statement.predicate.undoes.is_some()
        || statement.predicate.guarantees.level(Guarantee::Undo) != Level::None
}

/// Holds if what is at `path` is what `statement` says that its run left there.
fn describe_file(statement: Option<&Statement>, path: &Path, name: &str) -> Finding {
    let Some(Statement { subject, predicate }) = statement.filter(|it| mentions(it, name)) else {
        let json = json!({"path": name, "state": "unrecorded"});
        return Finding {
            holds: false,
            lines: vec![format!("unrecorded: no receipt lists {name}")],
            json,
        };
    };
    let file = subject.iter().find(|file| file.name == name);
    let is_there = path.symlink_metadata().is_ok_and(|it| !it.is_dir());
    let state = match file {
        Some(file) if Some(file.written()) == written_at(path) => "matches",
        Some(_) if !is_there => "missing",
        None if !is_there => "matches",
        _ => "changed",
    };
    let verb = if file.is_some() { "written" } else { "deleted" };
    let undo =
        predicate.undoes.as_ref().map(|undone| format!("that run was the undo of run {undone}"));
    let undo = undo.or(predicate
        .applies
        .as_ref()
        .map(|staged| format!("that run applied the staged run {staged}")));
    let (run, author, manifest) =
        (&predicate.run, shown(&predicate.author.name), shown(&predicate.manifest_digest));
    let since = match state {
        "matches" => "",
        "missing" => ", and has been removed since",
        _ => ", and has changed since",
    };
    let mut lines = vec![
        format!(
            "{state}: {name} was {verb} by run {run} ({author}, {}){since}",
            time(predicate.ended_ms)
        ),
        format!("its policy was the manifest sha256:{manifest}"),
    ];
    lines.extend(undo);
    let shared = file.is_some_and(|file| file.is_shared());
    lines.extend(shared.then(|| "someone else changed it during that run too".into()));
    let json = json!({"path": name, "state": state, "change": verb, "shared": shared, "run": run, "author": author, "manifest_digest": manifest});
    Finding { holds: state == "matches", lines, json }
}

/// A link at the end of `path` is meant itself.
fn locate(base: &Path, path: &Path) -> PathBuf {
    let written = lexical(base, path);
    let real = written
        .parent()
        .zip(written.file_name())
        .map(|(folder, name)| resolve("/".as_ref(), folder).real.join(name));
    real.unwrap_or(written)
}

/// It reads no state, and needs no home.
fn verify_receipt(shared: &Shared, file: &Path, args: &VerifyArgs) -> Result<Finding> {
    let keys = args.key.iter().map(|key| public_key(key)).collect::<Result<Vec<_>>>()?;
    let text = std::fs::read(file).step("read it").map_err(|error| error.to_string());
    let checked = text
        .and_then(|text| Receipt::parse(&text, args.min_schema))
        .and_then(|it| it.verify(&keys).map(|()| it.statement));
    let statement = match checked {
        Ok(statement) => statement,
        Err(cause) => {
            let json = json!({"status": "broken", "reason": cause});
            return Ok(Finding {
                holds: false,
                lines: vec![format!("broken: {}: {cause}", shown(file))],
                json,
            });
        }
    };
    let Statement { subject, predicate } = &statement;
    let (run, author) = (&predicate.run, shown(&predicate.author.name));
    let files =
        format!("wrote {} and deleted {}", count(subject.len(), "file"), predicate.deleted.len());
    let files = if predicate.unenforced_sandbox {
        "HAD NO SANDBOX, and its files are not listed".into()
    } else if saw_all(&statement) {
        files
    } else {
        "had no watcher, so its files are not listed".into()
    };
    let lines = vec![format!("ok: run {run} ({author}, {}) {files}", time(predicate.ended_ms))];
    let mut finding = Finding {
        holds: true,
        lines,
        json: json!({"status": "ok", "subject": subject, "predicate": predicate}),
    };
    if let Some(path) = &args.path {
        let base = std::path::absolute(shared.dir.as_deref().unwrap_or(".".as_ref()))
            .step("find the working folder")?;
        let path = locate(&base, path);
        let file = describe_file(
            Some(&statement),
            &path,
            &name_in(&project_root("/".as_ref(), &base)?, &path),
        );
        finding.lines.extend(file.lines);
        (finding.holds, finding.json["file"]) = (file.holds, file.json);
    }
    Ok(finding)
}

/// The key itself, or the file that holds it.
fn public_key(given: &OsStr) -> Result<PublicKey> {
    let hint = "give a .pub file from the `keys` folder that `stell receipt` names, or a key's 64 hexadecimal digits";
    if let Some(key) = given.to_str().and_then(PublicKey::parse) {
        return Ok(key);
    }
    let text = std::fs::read(given)
        .on("read the key", given.as_ref())
        .map_err(|error| error.with_hint(hint))?;
    PublicKey::parse(&String::from_utf8_lossy(&text)).ok_or_else(|| {
        Error::new(format!("{} is not an Ed25519 public key", shown(given))).with_hint(hint)
    })
}

pub(super) fn receipt(shared: &Shared, wanted: &str) -> Result<u8> {
    let history = History::open(shared)?;
    let (ledger, keys) = (Ledger::new(&history.folder), Keys::new(&history.host.state.real));
    #[cfg(target_os = "linux")]
    let named = history.find(wanted).map(|summary| summary.header.id);
    #[cfg(not(target_os = "linux"))]
    let named = {
        let written =
            |run: &RunId| ledger.receipt_path(run).metadata().and_then(|it| it.modified()).ok();
        let last = ledger.receipted().filter(|_| wanted == "last").max_by_key(written);
        last.ok_or_else(|| Error::new(format!("no one receipt is that of run {}", shown(wanted))))
    };
    let run = match named {
        Ok(run) => run,
        // A receipt outlives its run's journal.
        Err(error) => {
            let found: Vec<RunId> =
                ledger.receipted().filter(|run| run.as_str().starts_with(wanted)).take(2).collect();
            <[RunId; 1]>::try_from(found).map(|[run]| run).map_err(|_| error)?
        }
    };
    let path = ledger.receipt_path(&run);
    if !path.exists() {
        return Err(Error::new(format!("run {run} has no receipt"))
            .with_hint("a run gets one when stell sees it end; `stell log` lists the others"));
    }
    let text = read_bounded(&path, LARGEST_RECEIPT).on("read", &path)?;
    let signed = ledger.signed_receipt(&run, keys.find(None)?.as_ref(), 0);
    let author = match signed.map(|it| it.statement.predicate.author) {
        Ok(author) => author.name.parse::<Author>()?,
        Err(cause) => {
            print::err(&format!(
                "error: run {run}: {cause}\nhint: `stell verify` checks the rest\n"
            ));
            return Ok(NEGATIVE);
        }
    };
    print::out([&text[..], b"\n"].concat());
    for (role, author) in [("author", Some(&author)), ("environment", None)] {
        keys.find(author)?.map_or(Ok(()), |key| keys.publish(author, &key))?;
        print::note(format_args!(
            "verify it with the {role}'s key: --key {}",
            shell_word(keys.public_path(author))
        ));
    }
    Ok(FINE)
}
