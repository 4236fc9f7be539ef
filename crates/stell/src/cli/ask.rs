//! `stell check` and `stell why`: questions put to the plan.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde_json::json;
use stell_base::text::{shell_word, shown};
use stell_engine::{Authorship, Error, Prepared};
use stell_plan::net::{Endpoint, Refusal};
use stell_plan::{Denial, Plan, RuleKind, Verdict};
use stell_policy::is_live_socket;

use super::args::{PolicyArgs, Question};
use super::print::{self, Table};
use super::shared::{FINE, NEGATIVE, Shared, prepare};

pub(super) fn check(shared: &Shared, paths: &[PathBuf], args: &PolicyArgs) -> Result<u8, Error> {
    let run = prepare(shared.policy(&args.flags())?, args.invocation())?;
    let Prepared { policy, plan, .. } = &run;
    let mut authorship = Authorship::new(&run.project, &run.invocation.actor);
    let in_project = |path: &Path| run.project.name(path);
    let judge = |asked: &PathBuf| {
        let place = shared.resolve(policy, asked);
        // A protected link may lead out of the project.
        let link = place
            .links
            .last()
            .map(|(link, _)| link)
            .filter(|link| link.file_name() == asked.file_name());
        let named = link.unwrap_or(&place.real);
        let rule = plan.rule_on(&place.real).or_else(|| plan.rule_on(named));
        match (rule, authorship.may_write(plan, &place.real)) {
            (Some(rule), _) if named.starts_with(&plan.root) || rule.kind == RuleKind::Pattern => {
                ("locked", in_project(named), Some(rule.to_string()))
            }
            _ if !place.real.starts_with(&plan.root) => ("outside", shown(asked), None),
            (_, denied @ Verdict::Denied(_)) => {
                ("locked", in_project(named), Some(denied.to_string()))
            }
            _ => ("writable", in_project(named), None),
        }
    };
    let mut rows: Vec<_> = paths.iter().map(judge).collect();
    let locked = rows.iter().any(|(state, ..)| *state == "locked");
    if paths.is_empty() {
        let holds = plan.holds.iter().filter(|(path, _)| path.starts_with(&plan.root));
        rows.extend(
            holds.map(|(path, hold)| ("locked", in_project(path), Some(hold.rule.to_string()))),
        );
        for warning in &plan.warnings {
            print::warning(warning);
        }
    }
    if shared.json {
        let rows = rows
            .iter()
            .map(|(state, path, rule)| json!({"path": path, "state": state, "rule": rule}));
        print::json(&json!({"paths": rows.collect::<Vec<_>>(), "warnings": plan.warnings}));
    } else {
        let mut table = Table::default();
        for (state, path, rule) in rows {
            table.line(format_args!(
                "{state:<9} {path}{}",
                rule.map(|rule| format!("  ({rule})")).unwrap_or_default()
            ));
        }
        table.print();
    }
    Ok(if locked { NEGATIVE } else { FINE })
}

pub(super) fn why(
    shared: &Shared,
    question: Question,
    thing: &OsStr,
    args: &PolicyArgs,
) -> Result<u8, Error> {
    let run = prepare(shared.policy(&args.flags())?, args.invocation())?.probed()?;
    let Prepared { policy, plan, .. } = &run;
    let mut authorship = Authorship::new(&run.project, &run.invocation.actor);
    let text = thing.to_string_lossy();
    let path = plan.reach(&shared.resolve(policy, thing.as_ref())).to_owned();
    let (subject, verdict, flag) = match question {
        Question::Read | Question::Write => {
            let write = question == Question::Write;
            let verdict =
                if write { authorship.may_write(plan, &path) } else { plan.may_read(&path) };
            let flag = policy.flag_for(&verdict, &path, write);
            if write && plan.mounts() && plan.is_reviewed(&path) {
                let reason = format!(
                    "{verdict}; a change works inside, and unless it is harmless waits for your review"
                );
                (shown(&path), Verdict::Private(reason), None)
            } else {
                (shown(&path), verdict, flag)
            }
        }
        Question::Connect
            if text.contains('/') && !text.contains("://") || is_live_socket(&path) =>
        {
            let verdict = plan.may_connect_socket(&path);
            let by_user =
                matches!(&verdict, Verdict::Denied(Denial::Held(rule)) if rule.kind.is_users());
            let flag = if by_user { None } else { Some(format!("--socket {}", shell_word(&path))) };
            (shown(&path), verdict, flag)
        }
        Question::Connect => {
            let to = Endpoint::from_words(&text).map_err(Error::Policy)?;
            match may_connect(plan, &to) {
                Ok(reason) => (to.to_string(), Verdict::Allowed(reason), None),
                Err(refusal) => {
                    let flag = refusal.flag();
                    (to.to_string(), Verdict::Denied(Denial::Host(refusal.reason)), flag)
                }
            }
        }
        Question::Env => {
            let verdict = match policy.may_inherit(&text) {
                Verdict::Private(reason) => Verdict::Allowed(reason),
                other => other,
            };
            (shown(thing), verdict, Some(format!("--env {}", shell_word(thing))))
        }
    };
    let allowed = verdict.allowed();
    let action = question.to_possible_value().unwrap_or_else(|| "".into());
    let flag = flag.filter(|_| !allowed);
    if shared.json {
        print::json(&json!({
            "action": action.get_name(),
            "subject": subject,
            "allowed": allowed,
            "private": matches!(verdict, Verdict::Private(_)),
            "reason": verdict.to_string(),
            "allow_with": flag,
        }));
    } else {
        let word = if allowed { "allowed" } else { "denied" };
        let hint = flag.map(|flag| format!("allow with {flag}\n")).unwrap_or_default();
        print::out(format!("{word} {} {subject}: {verdict}\n{hint}", action.get_name()));
    }
    Ok(if allowed { FINE } else { NEGATIVE })
}

/// As the gateway would judge it: by its name, and only then by the addresses that the name has.
fn may_connect(plan: &Plan, to: &Endpoint) -> Result<String, Refusal> {
    let Some(pass) = plan.may_connect(to).transpose()? else {
        return Ok("the network is open".into());
    };
    #[cfg(unix)]
    let found = stell_net::look_up(&pass.to.host);
    #[cfg(not(unix))]
    let found = Err::<Vec<_>, _>(());
    match found {
        Ok(addresses) => plan.gateway.egress.admitted(&pass, addresses).map(|_| pass.reason),
        Err(_) => Ok(format!("{}, though the name does not resolve now", pass.reason)),
    }
}
