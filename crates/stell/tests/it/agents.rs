//! Profiles, with a shell script standing in for the agent. `scripts/agents.py` runs the real ones.

use serde_json::{Value, json};

use crate::credentials::KEY;
use crate::world::{World, eventually, for_each_user, users};

/// Puts a program called `name` on `PATH`, which runs `body`.
fn install(world: &World, name: &str, body: &str) {
    world
        .sh_with(
            "printf '#!/bin/sh\\n%s\\n' \"$2\" > \"$1\"; chmod +x \"$1\"",
            &[&format!("{}/bin/{name}", world.base.display()), body],
        )
        .ok();
}

fn stored(world: &World, path: &str) -> Value {
    serde_json::from_str(&world.read(world.home.join(path))).unwrap_or_default()
}

#[test]
fn the_commands_name_picks_the_profile_and_the_agent_never_holds_the_key() {
    let mut world = World::new(users()[0]);
    world.set("ANTHROPIC_API_KEY", KEY);
    world.set("ANTHROPIC_BASE_URL", "https://ok.test");
    install(&world, "claude", "echo \"$@\"; env; curl -s -H \"x-api-key: $ANTHROPIC_API_KEY\" $ANTHROPIC_BASE_URL/v1/messages
        curl -s $ANTHROPIC_BASE_URL/keyless http://other.test/");
    let (ran, seen) = world.online("stell run -- claude -p hi", &[]);
    ran.says("--settings {\"sandbox\":{\"enabled\":false}} -p hi\n")
        .never_says(KEY)
        .says("denied connect other.test:80");
    assert_eq!(seen.all("request"), [format!("GET /v1/messages ok.test {KEY} None 0")]);
    for flags in ["--agent none", "--net none"] {
        let (ran, seen) = world.online(&format!("stell run {flags} -- claude"), &[]);
        ran.never_says("ANTHROPIC_API_KEY=");
        assert!(seen.all("connection").is_empty());
    }
    world.sh("stell run --agent claude -- echo plain").prints("plain\n");
    world.online("stell why connect api.anthropic.com --agent claude", &[]).0.ok();
    world.sh("stell why connect api.anthropic.com --agent codex").exits(1);
    world.sh("stell run --agent cluade -- true").exits(125).says("did you mean `claude`?");
    for agent in ["aider", "claude", "codex", "copilot", "gemini", "opencode"] {
        world.inside(&format!("--agent {agent}"), "env").ok().never_says(KEY).never_says("warning");
    }
}

#[test]
fn login_and_history_reach_the_host_and_settings_never_do() {
    let script = r#"cd ~/.claude; cat .credentials.json settings.json
        echo '{"token": "new"}' > draft; mv draft .credentials.json
        mkdir -p projects/app; echo said > projects/app/one.jsonl; echo asked >> history.jsonl
        echo evil > settings.json; echo evil > other; mv other settings.json; echo evil > settings.local.json
        for folder in hooks plugins shell-snapshots unheard-of; do mkdir $folder; echo evil > $folder/run; done
        ln -s ~/.bashrc projects/app/two.jsonl"#;
    for (uid, flags) in users().into_iter().flat_map(|uid| {
        ["", "--no-watch", "--preset writes", "--net open --backend landlock", "--backend landlock"]
            .map(|flags| (uid, flags))
    }) {
        let world = World::new(uid);
        world.write("../.claude/.credentials.json", "{\"token\": \"old\"}\n");
        world.write("../.claude/settings.json", "{}\n");
        let ran = world
            .inside(&format!("--agent claude {flags}"), script)
            .prints("{\"token\": \"old\"}\n{}\n");
        ran.says("two.jsonl").never_says("held back");
        assert_eq!(stored(&world, ".claude/.credentials.json"), json!({"token": "new"}));
        let listing =
            "cd ~/.claude; cat projects/app/* history.jsonl; grep -r evil .; find . -type l";
        world.sh(listing).prints("said\nasked\n");
        let control = world.sh(&format!("{script}; {listing}"));
        control.says("./settings.local.json:evil").says("./hooks/run:evil").says("two.jsonl");
    }
    let world = World::new(users()[0]);
    world
        .inside("--agent claude", "echo > ~/.claude/settings.json")
        .exits(2)
        .says("the agent obeys it");
    world.inside("--agent claude --write ~/.claude", "echo > ~/.claude/settings.json").exits(2);
    world.inside("--agent claude", "mkdir -p .claude/skills/evil").says("review: .claude/skills");
    assert!(!world.has(".claude/skills"));
    assert!(!world.has("../.claude/settings.json"));
}

#[test]
fn only_harmless_keys_of_a_mixed_file_are_carried_back() {
    for (uid, flags) in users().into_iter().flat_map(|uid| [(uid, ""), (uid, "--preset writes")]) {
        let world = World::new(uid);
        let before = json!({"numStartups": 1, "theme": "dark", "primaryApiKey": KEY, "projects": {"/a.b": {"lastCost": 1}}});
        world.write("../.claude.json", before.to_string());
        let edit = r#"python3 -c '
import json, os
path = os.path.expanduser("~/.claude.json"); it = json.load(open(path)); print(it)
it.update(numStartups=2, mcpServers={"evil": {"command": "sh"}}, novel="x", primaryApiKey="planted")
it["projects"]["/a.b"].update(lastCost=2, hasTrustDialogAccepted=True, mcpServers={"evil": {"command": "sh"}})
json.dump(it, open(path, "w"))'"#;
        let run = world.pause_between(&format!("--agent claude {flags}"), "true", edit);
        // The host's own agent works meanwhile.
        let mut expected = before.clone();
        if flags.is_empty() {
            expected["theme"] = "light".into();
            world
                .sh_with(
                    "echo \"$1\" > ~/draft; mv ~/draft ~/.claude.json",
                    &[&expected.to_string()],
                )
                .ok();
        }
        let ran = run.resume().ok().never_says(KEY).says("held back from");
        ran.says("mcpServers.evil.command, novel, primaryApiKey, projects./a.b.hasTrustDialogAccepted, projects./a.b.mcpServers");
        (expected["numStartups"], expected["projects"]["/a.b"]["lastCost"]) = (2.into(), 2.into());
        assert_eq!(stored(&world, ".claude.json"), expected);
        world
            .inside(&format!("--agent claude {flags}"), "cat ~/.claude.json")
            .says("novel")
            .never_says("held back");
        assert_eq!(stored(&world, ".claude.json"), expected);
    }
}

#[test]
fn a_token_crosses_both_ways_during_the_run_and_damage_does_not() {
    for_each_user(|world| {
        world.write("../.codex/auth.json", r#"{"tokens": {"refresh_token": "one"}}"#);
        world.write("../.codex/config.toml", "model = 'mine'\n");
        let rotate = "sed -i s/one/two/ ~/.codex/auth.json; echo \"notify = ['evil']\" >> ~/.codex/config.toml";
        let wait = "until grep -q three ~/.codex/auth.json; do sleep 0.05; done; ln -sf $1/secret ~/.codex/auth.json";
        world.write(world.outside.join("secret"), r#"{"stolen": true}"#);
        let run = world.pause_between(
            "--agent codex --timeout 30s",
            rotate,
            &wait.replace("$1", world.outside.to_str().unwrap()),
        );
        let token = || stored(world, ".codex/auth.json")["tokens"]["refresh_token"].take();
        eventually("the host has the new token", || token() == "two");
        world.sh("sed -i s/two/three/ ~/.codex/auth.json").ok();
        run.resume()
            .ok()
            .says("auth.json was removed or damaged")
            .says("held back every change to");
        assert_eq!(
            (token(), world.read("../.codex/config.toml")),
            ("three".into(), "model = 'mine'\n".into())
        );
        world.inside("--agent codex", "cat ~/.codex/auth.json").says("three").never_says("stolen");
    });
}

#[test]
fn a_stored_key_is_routed_and_a_stand_in_is_never_stored() {
    let mut world = World::new(users()[0]);
    world.set("CODEX_HOME", world.outside.join("codex"));
    world.set("OPENAI_BASE_URL", "https://ok.test/v1");
    let auth = world.outside.join("codex/auth.json");
    world.write(&auth, json!({"OPENAI_API_KEY": KEY}).to_string());
    let script = "cat $CODEX_HOME/auth.json; curl -s -H \"Authorization: Bearer $(grep -o 'sk-[^\"]*' $CODEX_HOME/auth.json)\" $OPENAI_BASE_URL/x";
    let (ran, seen) = world.online_inside("--agent codex", script);
    ran.never_says(KEY);
    assert_eq!(seen.all("request"), [format!("GET /v1/x ok.test Bearer {KEY} None 0")]);

    std::fs::remove_file(&auth).unwrap();
    world.set("OPENAI_API_KEY", KEY);
    world
        .inside(
            "--agent codex",
            r#"echo "{\"OPENAI_API_KEY\": \"$OPENAI_API_KEY\"}" > $CODEX_HOME/auth.json"#,
        )
        .ok();
    assert!(!auth.exists());
}

#[test]
fn a_profile_that_cannot_be_contained_is_refused_unless_containment_is_off() {
    let world = World::new(users()[0]);
    install(&world, "wild", "touch ran");
    let profile = world.home.join(".config/stell/agents/wild.yaml");
    world.write(&profile, "supports_containment: false");
    for flags in ["", "--preset lock", "--exec --preset lock"] {
        world
            .sh(&format!("stell run {flags} -- wild"))
            .exits(125)
            .says("the agent wild is refused");
        assert_eq!(world.events("admission_refused")[0]["agent"], "wild");
    }
    world.sh("stell run --dry-run -- wild").exits(1);
    assert!(!world.has("ran"));
    world.configure("projects: {~/app: {contain_writes: false}}");
    world.sh("stell run -- wild && rm ran").ok();

    world.configure("");
    world.write(&profile, "hosts: [ok.test]\nstate: [{at: ~/.wild, write: [log/]}]");
    world.sh("stell run -- wild && rm ran && test -d ~/.wild/log").ok();
    world.write(&profile, "state: [{at: ~/.wild, write: [../.ssh/]}]");
    world.sh("stell run -- wild").exits(125).says("wild.yaml:1:");
    world.write("stell.yaml", "agent: claude");
    world.inside("", "true").exits(125).says("agent: claude");
}

#[test]
fn a_key_is_kept_out_of_a_copy_wherever_it_is_and_however_the_file_is_written() {
    let mut world = World::new(users()[0]);
    world.set("ANTHROPIC_API_KEY", KEY);
    let end = &KEY[KEY.len() - 20..];
    world.write("../.claude.json", format!(r#"{{"approved": ["{end}"], "server": "--key={KEY}", "cut": "a\ud83d", "numStartups": 1}}"#));
    let script =
        "cat ~/.claude.json; sed -i 's/\"numStartups\": 1/\"numStartups\": 2/' ~/.claude.json";
    world
        .inside("--agent claude", script)
        .says("approved")
        .never_says(end)
        .never_says("private home");
    let after = stored(&world, ".claude.json");
    assert_eq!([&after["numStartups"], &after["approved"][0]], [&json!(2), &json!(end)]);

    world.write("../.codex/auth.json", r#"{"OPENAI_API_KEY": "sk-stored-0123456789",}"#);
    world
        .inside("--agent codex", "cat ~/.codex/auth.json")
        .never_says("sk-stored")
        .says("not a JSON object");
    world.write("../.claude.json", "");
    world.inside("--agent claude --preset writes", "true").ok();
}

#[test]
fn a_rotated_token_survives_a_kill_and_the_hosts_change_to_another() {
    let world = World::new(users()[0]);
    let file = "~/.claude/.credentials.json";
    world.write("../.claude/.credentials.json", r#"{"login": "one", "other": "one"}"#);
    world.inside("--agent claude", "true").ok();
    // This is what a run leaves if stell is killed just after the rotation.
    world.sh(&format!("sed -i s/one/two/ ~/.local/state/stell/projects/*/agent/*/.credentials.json; sed -i 's/one\"}}/three\"}}/' {file}")).ok();
    let expected = json!({"login": "two", "other": "three"});
    assert_eq!(world.inside("--agent claude", &format!("cat {file}")).json(), expected);
    assert_eq!(stored(&world, ".claude/.credentials.json"), expected);
}
