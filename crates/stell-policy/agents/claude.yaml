# Claude Code.
version: 1
hosts: [api.anthropic.com, platform.claude.com, claude.ai, claude.com]
credentials:
  # They share the base URL, and the first that you have is used.
  - env: ANTHROPIC_AUTH_TOKEN
    upstream: https://api.anthropic.com
    base_url_env: ANTHROPIC_BASE_URL
    max_request: 32MiB
  - env: ANTHROPIC_API_KEY
    upstream: https://api.anthropic.com
    header: x-api-key
    max_request: 32MiB
without_own_sandbox: [--settings, '{"sandbox":{"enabled":false}}']
env:
  # Updates, telemetry and the plugin market are at hosts that it cannot reach.
  set: {CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1", CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"}
project_settings: ["**/.claude/{agents,commands,skills}"]
state:
  - at: ~/.claude
    moved_by: CLAUDE_CONFIG_DIR
    write: [projects/, todos/, plans/, history.jsonl]
    settings: [settings.json, settings.local.json, CLAUDE.md, keybindings.json, statusline.sh, statusline-command.sh,
      agents, commands, hooks, local, output-styles, rules, skills]
    names_programs: [settings.json, settings.local.json, plugins/installed_plugins.json, plugins/known_marketplaces.json]
    made_if_missing: [plugins]
    unshown: [session-env, shell-snapshots]
    carry:
      - file: .credentials.json
  - at: "~"
    moved_by: CLAUDE_CONFIG_DIR
    names_programs: [.claude.json]
    carry:
      - file: .claude.json
        keys: {ANTHROPIC_API_KEY: primaryApiKey}
        harmless: [oauthAccount, userID, numStartups, theme, firstStartTime, hasCompletedOnboarding,
          lastOnboardingVersion, lastReleaseNotesSeen, tipsHistory, "*Count", projects.*.last*,
          projects.*.history, projects.*.*Count]
        unreported: ["cached*", "*Cache", "*Usage", "*Version", "*Migration*", "hasReset*", "hasSeen*",
          "hasShown*", "last*", "*LastChecked", "tip*", "*AskedOf", machineID, seenNotifications, customApiKeyResponses,
          projects.*.exampleFiles*]
