# Writes stay in the project. Reads, the network and the environment are as on the host.
contain_writes: true
confine_reads: false
confine_sockets: false
filter_env: false
network: open
protect_host_run: true
