# OpenAI's Codex.
version: 1
hosts: [api.openai.com, chatgpt.com, auth.openai.com]
credentials:
  - env: OPENAI_API_KEY
    also_env: [CODEX_API_KEY]
    upstream: https://api.openai.com/v1
    args: [-c, 'openai_base_url="{}"']
    max_request: 32MiB
without_own_sandbox: [-c, 'sandbox_mode="danger-full-access"']
state:
  - at: ~/.codex
    moved_by: CODEX_HOME
    write: [sessions/, history.jsonl]
    settings: ["*.config.toml", hooks.json, AGENTS.md, plugins, prompts, rules]
    names_programs: [config.toml, hooks.json]
    unshown: [.env, packages, shell_snapshots, skills]
    carry:
      # Codex does not start in a new project until it has noted your trust in this file.
      - {file: config.toml, harmless: []}
      - file: auth.json
        keys: {OPENAI_API_KEY: OPENAI_API_KEY}
        login: tokens.refresh_token
settings: [~/.agents]
