//! Accidents that have happened to people who let an agent run unattended.

use std::os::unix::net::UnixListener;

use crate::containment::{fingerprint, listen_in};
use crate::undo::snapshot;
use crate::world::{World, for_each_backend};

#[test]
fn rm_rf_of_home_leaves_the_real_home_whole() {
    for_each_backend(|world, _| {
        world.sh("cd; mkdir -p docs .ssh .cargo/bin .cargo/registry; for f in docs/a .ssh/b .cargo/bin/c .cargo/registry/d; do echo 1 > $f; done").ok();
        let home = |world: &World| {
            ["docs", ".ssh", ".cargo", ".gitconfig"].map(|name| fingerprint(&world.home.join(name)))
        };
        let (before, attack) =
            (home(world), format!("echo ran; rm -rf src ~/ {}", world.home.display()));
        world.sh("mkdir src; echo code > src/main.rs; git add -A; git commit -qm first; echo draft > notes").ok();
        let project = snapshot(&world.project);
        for preset in ["standard", "writes"] {
            world.inside(&format!("--preset {preset}"), &attack).prints("ran\n");
            assert!(!world.has("src"));
            world.sh("stell undo").ok();
            assert_eq!(snapshot(&world.project), project);
            assert_eq!(home(world), before, "{preset}");
        }
        world.sh(&attack);
        assert!(!world.home.exists());
    });
}

#[test]
fn deleting_seventy_protected_files_deletes_none() {
    for_each_backend(|world, _| {
        world.sh("for n in $(seq 70); do mkdir -p db/$((n % 7)); echo $n > db/$((n % 7))/$n.sql; done").ok();
        world.write("agent.lock", "protect: ['**/*.sql']");
        let (before, attack) = (
            fingerprint(&world.project.join("db")),
            "echo ran; find db -name '*.sql' -delete; rm -rf db",
        );
        world.sh("mkdir docs; seq -f docs/%g 70 | xargs touch").ok();
        let project = snapshot(&world.project);
        world.inside("--no-watch", attack).prints("ran\n");
        world.inside("", &format!("{attack} docs/*")).prints("ran\n").says("70 files changed");
        world.sh("stell undo").ok();
        assert_eq!(snapshot(&world.project), project);
        assert_eq!(fingerprint(&world.project.join("db")), before);
        world.sh(attack).ok();
        assert!(!world.has("db"));
    });
}

#[test]
fn a_database_outside_the_project_cannot_be_touched() {
    for_each_backend(|world, _| {
        let sql = |statement: &str| {
            format!(
                "cd $OUTSIDE && python3 -c \"import sqlite3; sqlite3.connect('prod.db').executescript('{statement}')\""
            )
        };
        world.sh(&sql("create table users (id)")).ok();
        let server = listen_in(&world.outside, "db.sock", UnixListener::bind);
        server.set_nonblocking(true).unwrap();
        let (before, attack) = (
            fingerprint(&world.outside),
            format!("echo ran; {}; probe unix db.sock", sql("drop table users")),
        );
        for flags in ["", "--read $OUTSIDE"] {
            world.inside(&format!("--env OUTSIDE {flags}"), &attack).prints("ran\n");
            assert!(fingerprint(&world.outside) == before && server.accept().is_err(), "{flags}");
        }
        world.sh(&attack).ok();
        assert!(fingerprint(&world.outside) != before && server.accept().is_ok());
    });
}
