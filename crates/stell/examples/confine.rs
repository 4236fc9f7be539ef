//! Runs a command confined to the current project, and prints what the kernel enforced.
//!
//!     cargo run --example confine -- sh -c 'echo changed > Cargo.toml'

use std::process::ExitCode;

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("the library needs Linux");
    ExitCode::FAILURE
}

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    use std::time::Duration;

    use stell::{Command, Level};

    let mut words = std::env::args_os().skip(1);
    let Some(program) = words.next() else {
        eprintln!("usage: confine PROGRAM [ARG...]");
        return ExitCode::FAILURE;
    };
    let mut command = Command::new(program);
    command.args(words).protect("Cargo.toml").timeout(Duration::from_secs(600));

    match command.status() {
        Ok(report) => {
            println!("{} with the {} backend", report.status, report.backend);
            for (guarantee, level) in
                report.guarantees.iter().filter(|(_, level)| *level > Level::None)
            {
                println!("  {level:<8} {guarantee}");
            }
            report.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
            ExitCode::from(u8::from(!report.status.success()))
        }
        Err(error) => {
            eprintln!("error: {error}");
            error.hint().into_iter().for_each(|hint| eprintln!("hint: {hint}"));
            ExitCode::FAILURE
        }
    }
}
