//! What the user's own settings give an agent works inside, or is named at the start.

use crate::world::{World, for_each_backend, for_each_user};

fn with_settings(world: &World, json: &str) {
    let json = json.replace("HERE", &world.home.to_string_lossy());
    world.sh_with("mkdir -p ~/.claude; printf %s \"$1\" > ~/.claude/settings.json", &[&json]).ok();
}

#[test]
fn hooks_servers_and_linked_skills_are_shown_and_their_arguments_are_not() {
    for_each_backend(|world, _| {
        let files = r#"cd; mkdir -p 'my hooks' mcp/dist mcp/node_modules skills/a .claude/skills
            echo 'echo guarded' > 'my hooks/guard.sh'; echo skill > skills/a/SKILL.md; ln -s ~/skills/a .claude/skills
            echo server > mcp/dist/main.js; echo part > mcp/dist/part.js; echo library > mcp/node_modules/x; touch mcp/package.json
            for file in mcp/.env notes.sh other.js; do echo SECRET > $file; done
            cat > .claude.json <<END
{"mcpServers": {"a": {"command": "node", "args": ["--env-file=$HOME/mcp/.env", "$HOME/mcp/dist/main.js", "$HOME/notes.sh"]}},
 "projects": {"/elsewhere": {"mcpServers": {"b": {"command": "node", "args": ["$HOME/other.js"]}}}}}
END"#;
        world.sh(files).ok();
        let hook = r#"cd . && sh \"$HOME/my hooks/guard.sh\" ~/notes.sh"#;
        with_settings(world, &format!(r#"{{"hooks": {{"Stop": [{{"command": "{hook}"}}]}}}}"#));
        let script = "cd; sh my*/guard.sh; cat .claude/skills/a/SKILL.md mcp/dist/main.js mcp/dist/part.js \
            mcp/node_modules/x mcp/.env notes.sh other.js; echo x >> 'my hooks/guard.sh'";
        let shown = "guarded\nskill\nserver\npart\nlibrary\n";
        world.inside("--agent claude", script).prints(shown).never_says("do without");
        world.sh(script).prints(&format!("{shown}SECRET\nSECRET\nSECRET\n"));
        world.sh("cat ~/my*/guard.sh | wc -l").prints("2\n");
    });
}

#[test]
fn a_hook_that_cannot_be_shown_is_named() {
    for_each_user(|world| {
        world.sh("cd; mkdir .ssh hooks; echo SECRET | tee .ssh/a.sh hooks/b.sh hooks/c.sh").ok();
        with_settings(world, r#"{"hooks": [{"command": "sh ~/.ssh/a.sh; sh HERE/hooks/b.sh"}]}"#);
        let ran =
            world.inside("-q --agent claude --hide '~/hooks/b.sh'", "cat ~/.ssh/a.sh ~/hooks/b.sh");
        ran.prints("").says(".ssh/a.sh, which it cannot reach").says("b.sh, which it cannot reach");

        // Settings that a run could have written grant nothing.
        with_settings(world, r#"{"hooks": [{"command": "sh ~/hooks/c.sh"}]}"#);
        world.sh("mv ~/.claude/settings.json .; ln -s $PWD/settings.json ~/.claude").ok();
        world
            .inside("--agent claude", "cat ~/hooks/c.sh")
            .prints("")
            .says("c.sh, which it cannot reach");
    });
}

#[test]
fn what_a_run_has_carried_back_grants_nothing() {
    for_each_user(|world| {
        world.sh("mkdir ~/notes; echo SECRET > ~/notes/a; echo {} > ~/.claude.json").ok();
        let plant = r#"p="{\"installPath\": \"$HOME/notes\"}"
            echo "{\"theme\": $p, \"projects\": {\"$PWD\": {\"lastX\": $p}}}" > ~/.claude.json"#;
        world.inside("--agent claude", plant).ok();
        world.sh("grep installPath ~/.claude.json").ok();
        world.inside("--agent claude", "cat ~/notes/a").prints("");
    });
}

#[test]
fn a_hook_in_the_project_is_reviewed() {
    for_each_user(|world| {
        world.sh("mkdir tools; echo old > tools/guard.sh").ok();
        with_settings(
            world,
            r#"{"hooks": [{"command": "sh \"$CLAUDE_PROJECT_DIR\"/tools/guard.sh"}]}"#,
        );
        let ran = world.inside("--agent claude", "echo new | tee tools/guard.sh tools/other.sh");
        ran.ok().says("waits for your review: tools/guard.sh");
        world.sh("cat tools/guard.sh tools/other.sh").prints("old\nnew\n");
    });
}

#[test]
fn a_hook_on_the_search_path_is_shown_and_one_in_an_unknown_folder_is_named() {
    for_each_user(|world| {
        let files = "cd; mkdir -p code notes/hooks server; echo 'echo guarded' > code/g; chmod +x code/g; ln -s ~/code/g ../bin/guard
            touch package.json notes/hooks/a.js; echo SECRET > notes/tax";
        world.sh(files).ok();
        let line = "guard; node ~/notes/hooks/a.js; cd x && python3 g.py; uv --directory ~/server run w.py";
        with_settings(world, &format!(r#"{{"hooks": [{{"command": "{line}"}}]}}"#));
        let ran = world.inside("--agent claude", "guard; cat ~/notes/tax");
        ran.prints("guarded\n")
            .says("name g.py, and stell cannot tell")
            .says("server, which it cannot reach");
    });
}
