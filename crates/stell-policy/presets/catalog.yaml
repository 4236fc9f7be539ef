# The lists that the presets switch on.

# confine_reads: what is readable besides the project.
system: [/usr, /bin, /sbin, /lib, /lib32, /lib64, /libx32, /etc, /opt, /sys, /nix, /gnu, /snap,
  /run/current-system, /var/lib/dpkg, /var/cache/fontconfig, /home/linuxbrew/.linuxbrew,
  /etc/resolv.conf]

# confine_reads: `read` and `cache` are relative to the folder that `env` names, else to `at`.
# Writes to a cache succeed and are thrown away.
toolchains:
  - {env: CARGO_HOME, at: ~/.cargo, read: [bin, env, config, config.toml], cache: [registry, git]}
  - {env: RUSTUP_HOME, at: ~/.rustup, read: [.]}
  - {env: PYENV_ROOT, at: ~/.pyenv, read: [.]}
  - {env: NVM_DIR, at: ~/.nvm, read: [.]}
  - {env: VOLTA_HOME, at: ~/.volta, read: [.]}
  - {env: RBENV_ROOT, at: ~/.rbenv, read: [.]}
  - {env: ASDF_DATA_DIR, at: ~/.asdf, read: [.]}
  - {env: SDKMAN_DIR, at: ~/.sdkman, read: [.]}
  - {env: BUN_INSTALL, at: ~/.bun, read: [bin, install/global], cache: [install/cache]}
  - {env: GOPATH, at: ~/go, read: [bin], cache: [pkg]}
  - {env: GRADLE_USER_HOME, at: ~/.gradle, read: [jdks], cache: [caches, wrapper]}
  - {env: GOROOT, read: [.]}
  - {env: JAVA_HOME, read: [.]}
  - {env: VIRTUAL_ENV, read: [.]}
  - {env: CONDA_PREFIX, read: [.]}
  - {at: ~/.npm, cache: [_cacache]}
  - {at: ~/.m2, cache: [repository, wrapper]}
  - {at: ~/.cache, cache: [pip, uv, yarn, node/corepack]}
  - {at: ~/.local, read: [bin, lib, pipx]}
  - {at: ~/.local/share, read: [pipx, uv/python, uv/tools, mise/installs, fnm], cache: [pnpm]}
  - {at: "~", read: [.tool-versions, .terminfo]}

# protect_host_run: what a shell, an editor or an agent runs or obeys without being asked.
# Git's own files are found from each repository's layout.
host_run: [stell.yaml, agent.lock, .envrc, .vscode, .idea, .zed, .devcontainer, .exrc, .nvim.lua,
  .dir-locals.el, .claude/settings*.json, .claude/hooks, .mcp.json, .codex, .gemini, .opencode,
  opencode.json, .cursor/mcp.json, .cursor/hooks.json, .aider.conf.yml, .husky,
  .pre-commit-config.yaml, lefthook.yml]

# hide_secrets: file names hidden at any depth in the project.
secret_names: [.env, .env.*, "*.pem", "*.key", id_rsa, id_ed25519]

# hide_secrets: hidden even where a wider grant would show them.
secret_paths: [~/.ssh, ~/.aws, ~/.azure, ~/.config/gcloud, ~/.config/gh, ~/.gnupg, ~/.kube,
  ~/.docker, ~/.netrc, ~/.npmrc, ~/.pypirc, ~/.git-credentials, ~/.config/git/credentials,
  ~/.cargo/credentials, ~/.cargo/credentials.toml, /etc/shadow, /etc/shadow-, /etc/gshadow,
  /etc/gshadow-, /etc/ssl/private, /etc/ssh/ssh_host_rsa_key, /etc/ssh/ssh_host_ecdsa_key,
  /etc/ssh/ssh_host_ed25519_key, /etc/krb5.keytab]

# The built-in patterns do not look in these folders...
dependency_folders: [node_modules, bower_components, site-packages, dist-packages, __pycache__,
  .venv, .tox, .nox]
# ...nor in these, when they hold one of the markers.
build_folders: [target, build, dist, out, venv, env, .env, .cache, .mypy_cache, .pytest_cache,
  .ruff_cache]
build_markers: [CACHEDIR.TAG, pyvenv.cfg]

# Without confine_sockets: daemons that write or run things on request. Relative paths are
# beneath $XDG_RUNTIME_DIR.
daemon_sockets: [/run/docker.sock, /run/containerd, /run/podman, /run/dbus/system_bus_socket,
  /run/systemd/private, /run/snapd.socket, /run/libvirt, /var/snap/lxd/common/lxd/unix.socket,
  /var/lib/incus/unix.socket, ~/.docker/desktop/docker.sock, bus, systemd, docker.sock, podman]

# filter_env: variables that pass.
env_pass: [PATH, HOME, USER, LOGNAME, SHELL, PWD, TERM, TERMINFO, COLORTERM, NO_COLOR, LANG,
  LANGUAGE, LC_*, TZ, RUSTUP_TOOLCHAIN, PYENV_VERSION, GIT_AUTHOR_NAME, GIT_AUTHOR_EMAIL,
  GIT_COMMITTER_NAME, GIT_COMMITTER_EMAIL]

# Variables that a project file can never take from the host. Compared without case.
env_sensitive: [
  AWS_*, AZURE_*, GCP_*, GOOGLE_*, OPENAI_*, ANTHROPIC_*, OPENROUTER_*, PYPI_*, TWINE_*, SLACK_*,
  STRIPE_*, SSH_AUTH_SOCK, "*_TOKEN", "*_SECRET", "*_PASSWORD", "*_API_KEY",
  LD_*, DYLD_*, MALLOC*, GLIBC_TUNABLES, GCONV_PATH, LOCPATH, NLSPATH, BASH_ENV, ENV, ZDOTDIR,
  PROMPT_COMMAND, IFS, PYTHONPATH, PYTHONHOME, PYTHONSTARTUP, NODE_OPTIONS, NODE_PATH, RUBYOPT,
  RUBYLIB, PERL5OPT, PERL5LIB, LUA_INIT, JAVA_TOOL_OPTIONS, _JAVA_OPTIONS, JDK_JAVA_OPTIONS,
  CLASSPATH, CORECLR_*, PSMODULEPATH, GIT_SSH_COMMAND, GIT_EXEC_PATH, GIT_ASKPASS, GIT_CONFIG_*,
  SSH_ASKPASS, OPENSSL_CONF,
  HTTP_PROXY, HTTPS_PROXY, ALL_PROXY, DOCKER_HOST, KUBECONFIG, HOSTALIASES]
