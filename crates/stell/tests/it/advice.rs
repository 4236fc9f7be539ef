//! What the summary tells the user to add is what works.

use std::net::TcpListener;

use crate::world::for_each_user;

#[test]
fn a_server_on_the_hosts_loopback_is_named_with_its_flag() {
    for_each_user(|world| {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = server.local_addr().unwrap().port();
        let python = |first: &str| {
            format!(
                "python3 -c 'import socket; at = (\"127.0.0.1\", {port}); {first}socket.create_connection(at)'"
            )
        };
        let flag = format!("--host-port {port}");
        for flags in ["", "--allow-host example.com"] {
            world.inside(flags, &python("")).exits(1).says(&format!("allow with {flag}"));
        }
        world.inside(&flag, &python("")).ok().never_says("denied");
        world.inside("", &python("own = socket.create_server(at); ")).ok().never_says("denied");
        drop(server);
        world.inside("", &python("")).exits(1).never_says("--host-port");
    });
}

#[test]
fn byte_code_that_could_not_be_written_is_only_on_record() {
    for_each_user(|world| {
        world.sh("mkdir $OUTSIDE/lib; echo 'print(1)' > $OUTSIDE/lib/m.py").ok();
        let import = "python3 -c \"import sys; sys.path.append('$OUTSIDE/lib'); import m\"";
        world
            .inside("--env OUTSIDE --read $OUTSIDE/lib", import)
            .prints("1\n")
            .never_says("denied");
        world.sh("stell show").says("lib/__pycache__").never_says("--write");
    });
}
