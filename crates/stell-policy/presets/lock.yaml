# Protected paths are read-only. Everything else is as on the host.
contain_writes: false
confine_reads: false
confine_sockets: false
filter_env: false
network: open
