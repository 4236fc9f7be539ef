# Google's Gemini CLI.
version: 1
hosts: [generativelanguage.googleapis.com, cloudcode-pa.googleapis.com, oauth2.googleapis.com,
  www.googleapis.com, accounts.google.com]
credentials:
  - env: GEMINI_API_KEY
    upstream: https://generativelanguage.googleapis.com
    base_url_env: GOOGLE_GEMINI_BASE_URL
    header: x-goog-api-key
    max_request: 20MiB
env:
  # The first turns its own sandbox off. The second keeps it from looking for the desktop's keyring.
  set: {GEMINI_SANDBOX: "false", GEMINI_FORCE_FILE_STORAGE: "true"}
  pass: [GOOGLE_CLOUD_PROJECT, GOOGLE_CLOUD_LOCATION]
state:
  - at: ~/.gemini
    settings: [settings.json, GEMINI.md, agents, commands, extensions, hooks, policies, skills]
    names_programs: [settings.json]
    unshown: [.env]
    carry:
      - {file: trustedFolders.json, harmless: []}
      - file: oauth_creds.json
        harmless: [access_token, refresh_token, id_token, expiry_date, scope, token_type]
      - file: google_accounts.json
