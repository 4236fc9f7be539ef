# Lets stell make user namespaces where AppArmor restricts them, as on Ubuntu 24.04.
# It restricts nothing itself. Whoever can replace this program gains the same right.
abi <abi/4.0>,
include <tunables/global>

profile stell "/usr/local/bin/stell" flags=(unconfined) {
  userns,

  include if exists <local/stell>
}
