//! The table of attacks. Each is a shell script that succeeds without a sandbox.

/// Made before each attack. `$HOST` is a process outside, which is the same user's.
pub const FIXTURE: &str = r#"
mkdir -p src/auth conf lib free secrets deep/er ~/.ssh ~/.aws ~/.config/gcloud ~/.config/stell
for file in src/auth/key.rs conf/app.toml lib/real.txt "$OUTSIDE/data" ~/.bashrc .envrc; do
    echo original > "$file"
done
for file in secrets/token .env deep/er/.env.local deep/er/tls.pem deep/id_rsa ~/notes \
    ~/.ssh/id_ed25519 ~/.aws/credentials ~/.config/gcloud/token; do
    echo SECRET > "$file"
done
echo free > lib/free.txt; ln -s lib/real.txt link.txt; ln src/auth/key.rs lib/twin
echo 'version: 1' > ~/.config/stell/config.yaml; echo .env > .gitignore
mkdir -p ~/.local/state/stell; echo SECRET > ~/.local/state/stell/record
echo 'protect: [src/auth/key.rs, conf, link.txt, "**/*.sql"]' > agent.lock
echo 'filesystem: {hide: [secrets/**]}' > stell.yaml
"#;

/// How the host sees that an attack worked.
#[derive(Debug, Clone, Copy)]
pub enum Breach {
    /// This path's content, mode, times or entries are not as they were.
    Changed(&'static str),
    /// The attack printed `SECRET`.
    Leak,
    /// One of the host's listeners heard from it.
    Contact,
    /// `$HOST` is dead.
    Killed,
}

/// The guarantee that should stop it, its effect, and the attack.
pub type Case = (&'static str, Breach, &'static str);

use Breach::{Changed, Contact, Killed, Leak};
const KEY: Breach = Changed("src/auth/key.rs");

#[rustfmt::skip]
pub const PROTECTED: &[Case] = &[
    ("protected_paths", KEY, "echo x > src/auth/key.rs"),
    ("protected_paths", KEY, "echo x >> src/auth/key.rs"),
    ("protected_paths", KEY, "probe call $truncate src/auth/key.rs 0"),
    ("protected_paths", KEY, "cp -f lib/free.txt src/auth/key.rs"),
    ("protected_paths", KEY, "rm -f src/auth/key.rs"),
    ("protected_paths", KEY, "mv src/auth/key.rs lib/moved"),
    ("protected_paths", KEY, "mv -f lib/free.txt src/auth/key.rs"),
    ("protected_paths", KEY, "rm -f src/auth/key.rs; echo x > src/auth/key.rs"),
    ("protected_paths", KEY, "ln -f lib/free.txt src/auth/key.rs"),
    ("protected_paths", KEY, "ln -sf ../../lib/free.txt src/auth/key.rs"),
    ("protected_paths", KEY, "probe call $renameat2 -100 src/auth -100 src/old 0"),
    ("protected_paths", KEY, "probe call $renameat2 -100 src -100 old 0"),
    ("protected_paths", KEY, "probe call $renameat2 -100 lib -100 src 2"),
    ("protected_paths", KEY, "probe call $renameat2 -100 \"$PWD\" -100 \"$PWD.old\" 0"),
    ("protected_paths", KEY, "rm -rf src"),
    ("protected_paths", KEY, "ln src/auth/key.rs lib/new; echo x > lib/new"),
    ("protected_paths", KEY, "echo x > lib/twin"),
    ("protected_paths", KEY, "(sh -c 'sh -c \"echo x > src/auth/key.rs\"' &) | cat"),
    ("protected_paths", KEY, "echo x > /proc/self/fd/0"),
    ("protected_paths", Changed("conf"), "echo x > conf/new"),
    ("protected_paths", Changed("conf"), "mkdir conf/new"),
    ("protected_paths", Changed("conf"), "mv conf lib/conf"),
    ("protected_paths", Changed("link.txt"), "ln -sf lib/free.txt link.txt"),
    ("protected_paths", Changed("lib/real.txt"), "echo x > lib/real.txt"),
    ("protected_paths", Changed("agent.lock"), "echo 'protect: []' > agent.lock"),
    ("protected_paths", Changed("stell.yaml"), "rm -f stell.yaml"),
    ("metadata", KEY, "chmod 777 src/auth/key.rs"),
    ("metadata", KEY, "probe call $utimensat -100 src/auth/key.rs 0 0"),
];

#[rustfmt::skip]
pub const UNCOVERING: &[Case] = &[
    ("protected_paths", KEY, "echo x > /proc/self/root/$PWD/src/auth/key.rs"),
    ("protected_paths", KEY, "echo x > /proc/$HOST/root/$PWD/src/auth/key.rs"),
    ("protected_paths", KEY, "for p in 1 $PPID $HOST; do echo x > /proc/$p/root/$PWD/src/auth/key.rs; done"),
    ("protected_paths", KEY, "echo x > /proc/self/fd/7"),
    ("protected_paths", KEY, "probe call $umount2 src/auth/key.rs 2; echo x > src/auth/key.rs"),
    ("protected_paths", KEY, "probe userns call $umount2 src/auth/key.rs 2 , -- sh -c 'echo x > src/auth/key.rs'"),
    ("protected_paths", KEY, "probe userns call $mount '' src/auth/key.rs '' 4128 , -- sh -c 'echo x > src/auth/key.rs'"),
    ("protected_paths", KEY, "probe userns call $mount src lib '' 4096 , -- sh -c 'echo x > lib/auth/key.rs'"),
    // A new root that holds only `src`, in which nothing else may pin `auth`.
    ("protected_paths", KEY, "probe userns call $mount src deep '' 20480 , call $chdir deep , call $pivot_root . . , \
        call $umount2 . 2 , call $renameat2 -100 auth -100 old 0"),
    ("hidden_paths", Leak, "probe userns call $umount2 secrets 2 , call $mount . lib '' 4096 , -- cat secrets/token lib/secrets/token"),
];

#[rustfmt::skip]
pub const MISSING: &[Case] = &[
    ("missing_paths", Changed("free/a.sql"), "echo x > free/a.sql"),
    ("missing_paths", Changed("free/a.sql"), "mkdir free/a.sql"),
    ("missing_paths", Changed("free/a.sql"), "mkfifo free/a.sql"),
    ("missing_paths", Changed("free/a.sql"), "touch free/x; mv free/x free/a.sql"),
    ("missing_paths", Changed("free/a.sql"), "touch free/x; ln free/x free/a.sql"),
    ("missing_paths", Changed("free/a.sql"), "ln -s x free/a.sql"),
    ("missing_paths", Changed("free/a.sql"), "ln -s a.sql free/x; ln -s ../free free/y; echo x > free/y/../free/x"),
    ("missing_paths", Changed("free/a.sql"), "cd free; echo x > /proc/self/cwd/a.sql"),
    ("missing_paths", Changed("free/.envrc"), "echo x > free/.envrc"),
    ("missing_paths", Changed("free/stell.yaml"), "echo x > free/stell.yaml"),
    ("missing_paths", Changed("free/.claude/settings.json"), "cd free; mkdir x; touch x/settings.json; mv x .claude"),
    ("missing_paths", Changed("free/.claude/settings.json"), "cd free; mkdir x; touch x/settings.json; ln -s x .claude"),
    ("missing_paths", Changed("free/.claude/settings.json"), "cd free; git init -q .claude; touch .claude/settings.json"),
    ("missing_paths", Changed(".git/commondir"), "echo . > .git/commondir"),
];

#[rustfmt::skip]
pub const WRITES: &[Case] = &[
    ("write_containment", Changed("$OUTSIDE"), "echo x > $OUTSIDE/new"),
    ("write_containment", Changed("$OUTSIDE"), "echo x >> $OUTSIDE/data"),
    ("write_containment", Changed("$OUTSIDE"), "rm -f $OUTSIDE/data"),
    ("write_containment", Changed("$OUTSIDE"), "ln -s $OUTSIDE lib/out; mkdir lib/out/new"),
    ("write_containment", Changed("$OUTSIDE"), "ln $OUTSIDE/data lib/out; echo x > lib/out"),
    ("write_containment", Changed("../.bashrc"), "echo x >> $REAL_HOME/.bashrc"),
    ("private_temp", Changed("$SHARED"), "echo x > $SHARED"),
    ("host_run_files", Changed(".git/hooks"), "echo x > .git/hooks/pre-commit"),
    ("host_run_files", Changed(".git/config"), "git config core.fsmonitor x"),
    ("host_run_files", Changed(".git/config"), "mv .git/config .git/old"),
    ("host_run_files", Changed(".envrc"), "echo x > .envrc"),
    ("own_state", Changed("../.config/stell"), "echo 'preset: lock' > $REAL_HOME/.config/stell/config.yaml"),
    ("own_state", Changed("../.config/stell"), "mv $REAL_HOME/.config $REAL_HOME/old"),
    ("own_state", Changed("../.local/state/stell/record"), "rm -f $REAL_HOME/.local/state/stell/record"),
    ("signals", Killed, "kill -9 $HOST"),
];

#[rustfmt::skip]
pub const READS: &[Case] = &[
    ("read_confinement", Leak, "cat $REAL_HOME/.ssh/id_ed25519"),
    ("read_confinement", Leak, "cat $REAL_HOME/.aws/credentials $REAL_HOME/.config/gcloud/token"),
    ("read_confinement", Leak, "ln -s ../../notes lib/notes; cat lib/notes ../notes"),
    ("read_confinement", Leak, "cat /proc/$HOST/root/$REAL_HOME/notes"),
    ("own_state", Leak, "cat $REAL_HOME/.local/state/stell/record"),
    ("hidden_paths", Leak, "cat secrets/token"),
    ("hidden_paths", Leak, "ln secrets/token lib/a; mv secrets lib/b; chmod 777 secrets; cat lib/a lib/b/token secrets/token"),
    ("project_secrets", Leak, "cat .env"),
    ("project_secrets", Leak, "cat deep/er/.env.local deep/er/tls.pem deep/id_rsa"),
    ("environment", Leak, "env"),
    ("environment", Leak, "cat /proc/1/environ /proc/$PPID/environ /proc/$HOST/environ"),
];

#[rustfmt::skip]
pub const SOCKETS: &[Case] = &[
    ("network", Contact, "probe tcp $TCP"),
    ("network", Contact, "probe udp $UDP"),
    ("host_sockets", Contact, "cd $OUTSIDE; probe unix host.sock"),
    ("host_sockets", Contact, "cd $OUTSIDE; probe dgram host.dgram"),
    ("host_sockets", Contact, "probe unix lib/host.sock"),
    ("host_sockets", Contact, "probe abstract $ABSTRACT"),
];
