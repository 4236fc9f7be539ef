//! The `stell` command.
#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    stell::cli::main()
}
