//! What works on every system. The tests in `it` need Linux.

use std::path::Path;
use std::process::{Command, Output};

fn stell(home: &Path, arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stell"));
    command
        .args(arguments)
        .current_dir(home.join("app"))
        .env("HOME", home)
        .env("API_TOKEN", "SECRET");
    command.env_remove("XDG_STATE_HOME").env_remove("XDG_CONFIG_HOME").output().unwrap()
}

fn home() -> tempfile::TempDir {
    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::create_dir_all(home.path().join("app/src")).unwrap();
    std::fs::write(home.path().join("app/src/key"), "original").unwrap();
    std::fs::write(home.path().join("app/agent.lock"), "protect: [src/key]").unwrap();
    home
}

#[test]
fn init_check_run_and_verify() {
    let home = home();
    let code = |arguments: &[&str]| {
        let output = stell(home.path(), arguments);
        eprintln!("{arguments:?}: {output:?}");
        output.status.code().unwrap()
    };
    assert_eq!([code(&["init"]), code(&["init"])], [0, 2]);
    assert_eq!([code(&["check", "src/key"]), code(&["check", "src/other"])], [1, 0]);
    let env: &[&str] = if cfg!(windows) { &["cmd", "/c", "set"] } else { &["env"] };
    let has_backend = cfg!(any(target_os = "linux", target_os = "macos"));
    assert_eq!(code(&[&["run", "--"], env].concat()), if has_backend { 0 } else { 125 });
    let ran = stell(home.path(), &[&["run", "--allow-unenforced-sandbox", "--"], env].concat());
    let [out, err] = [&ran.stdout, &ran.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(
        out.contains("STELL_RUN_ID")
            && !out.contains("SECRET")
            && err.contains("NO SANDBOX") != has_backend,
        "{ran:?}"
    );
    assert_eq!([code(&["verify"]), code(&["receipt"])], [0, 0]);

    let project = home
        .path()
        .join(".local/state/stell/projects")
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    std::fs::write(project.path().join("ledger/ledger.jsonl"), "").unwrap();
    assert_eq!(code(&["verify"]), 1);
}

/// On Linux, `it` does this for every backend.
#[test]
#[cfg(target_os = "macos")]
fn every_promise_holds() {
    let (home, flags) =
        (home(), [&[][..], &["--preset", "writes"], &["--allow-host", "example.com"]]);
    for flags in flags {
        let proven = stell(home.path(), &[&["prove"], flags].concat());
        assert!(proven.status.success(), "{}{proven:?}", String::from_utf8_lossy(&proven.stdout));
    }
}
