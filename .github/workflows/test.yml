name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  ubuntu:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Prove the fallback, as stock Ubuntu leaves it
        run: cargo run --locked -- prove
      - name: Prove the mount backend under the AppArmor profile
        run: |
          target/debug/stell generate apparmor | sudo tee /etc/apparmor.d/stell
          sudo apparmor_parser -r /etc/apparmor.d/stell
          target/debug/stell prove --backend mount
      - name: Run the suite, whose helpers make namespaces too
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          .ci/run

  others:
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    steps:
      - uses: actions/checkout@v4
      - run: cargo test --locked --no-fail-fast ${{ runner.os == 'Windows' && '-p stell' || '' }}
