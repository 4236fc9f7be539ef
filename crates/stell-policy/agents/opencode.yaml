# opencode, with Anthropic or OpenAI. Its database holds commands too, so history stays private.
version: 1
hosts: [opencode.ai, "*.opencode.ai", models.dev, api.anthropic.com, api.openai.com, chatgpt.com,
  auth.openai.com]
credentials:
  - env: ANTHROPIC_API_KEY
    upstream: https://api.anthropic.com/v1
    header: x-api-key
    max_request: 32MiB
  - env: OPENAI_API_KEY
    upstream: https://api.openai.com/v1
    max_request: 32MiB
env:
  set: {OPENCODE_DISABLE_AUTOUPDATE: "1"}
project_settings: ["**/opencode.jsonc"]
state:
  - at: ~/.config/opencode
    moved_by: XDG_CONFIG_HOME/opencode
    settings: [opencode.json, config.json, tui.json, AGENTS.md, agent, agents,
      command, commands, plugin, plugins, skill, skills, tool, tools]
    names_programs: [opencode.json, config.json]
    made_if_missing: [opencode.jsonc]
    unshown: [node_modules, package.json]
  - at: ~/.local/share/opencode
    moved_by: XDG_DATA_HOME/opencode
    carry:
      - file: auth.json
        keys: {ANTHROPIC_API_KEY: anthropic.key, OPENAI_API_KEY: openai.key}
        harmless: ["*.access", "*.refresh", "*.expires", "*.accountId"]
  - at: ~/.local/state/opencode
    moved_by: XDG_STATE_HOME/opencode
  - at: ~/.cache/opencode
    moved_by: XDG_CACHE_HOME/opencode
    unshown: [bin, node_modules, packages]
