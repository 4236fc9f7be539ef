//! What an unfinished rebase or cherry-pick has git run when it is continued.

use stell_base::paths::from_bytes;
use stell_base::text::{shown, some_of};

use crate::config::parse;

const OWN_STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];

/// The folders of a git folder that have such state.
pub const FOLDERS: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];
/// The files in them that can name a program.
pub const FILES: [&str; 3] = ["git-rebase-todo", "strategy", "opts"];

/// What one of [`FILES`] would run, if anything.
pub fn commands(name: &str, content: &[u8]) -> Option<String> {
    let commands: Vec<String> = match name {
        "git-rebase-todo" => content.split(|byte| *byte == b'\n').filter_map(exec_line).collect(),
        "strategy" => strategy(content.trim_ascii_end()).into_iter().collect(),
        _ => {
            let entries = parse(content).into_iter().filter(|entry| entry.key == "strategy");
            entries.filter_map(|entry| strategy(&entry.value?)).collect()
        }
    };
    if commands.is_empty() { None } else { Some(some_of(commands)) }
}

fn exec_line(line: &[u8]) -> Option<String> {
    let line = line.trim_ascii();
    let (verb, command) = line.split_at(line.iter().position(u8::is_ascii_whitespace)?);
    if !matches!(verb, b"exec" | b"x") {
        return None;
    }
    Some(format!("`{}`", shown(from_bytes(command.trim_ascii()))))
}

/// Any other strategy is a program, and a slash makes it one in the work tree.
fn strategy(name: &[u8]) -> Option<String> {
    if OWN_STRATEGIES.iter().any(|own| own.as_bytes() == name) {
        return None;
    }
    Some(format!("`git-merge-{}`", shown(from_bytes(name))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_runs_a_program_is_listed() {
        for (name, content, expected) in [
            ("git-rebase-todo", "pick 1234 exec this\n# exec no\nbreak\n", None),
            ("git-rebase-todo", "pick 1234\nexec make test\n", Some("`make test`")),
            ("git-rebase-todo", " \tx\t./a\r\n", Some("`./a`")),
            ("strategy", "ort\n", None),
            ("strategy", "a/b\n", Some("`git-merge-a/b`")),
            ("opts", "[options]\nsignoff = true\nstrategy = ours\n", None),
            ("opts", "[options]\nstrategy = a/b\n", Some("`git-merge-a/b`")),
        ] {
            assert_eq!(commands(name, content.as_bytes()).as_deref(), expected, "{content}");
        }
    }
}
