# Writes stay in the project, home is private, secrets are hidden, and there is no network.
contain_writes: true
confine_reads: true
confine_sockets: true
filter_env: true
network: none
protect_host_run: true
hide_secrets: true
