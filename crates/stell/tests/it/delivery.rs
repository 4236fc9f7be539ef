//! What a command sent just before it ended, judged by what a server on the host receives.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{scope, sleep};
use std::time::Duration;

use crate::world::{Ran, World, eventually, users};

/// More than the gateway's outer socket holds.
const LARGE: usize = 8_000_000;
const WARNING: &str = "may not all have arrived";

/// The flags of the run, and the way by which `delivery.py` sends.
const WAYS: [(&str, &str); 10] = [
    ("--host-port $PORT", "direct"),
    ("--allow-host localhost:$PORT", "direct"),
    ("--allow-host localhost:$PORT", "connect"),
    ("--allow-host localhost:$PORT", "socks"),
    ("--allow-host localhost:$PORT", "http"),
    ("", "route"),
    ("--backend landlock --allow-host localhost:$PORT", "connect"),
    ("--backend landlock --allow-host localhost:$PORT", "socks"),
    ("--backend landlock --allow-host localhost:$PORT", "http"),
    ("--backend landlock", "route"),
];

/// A world in which `$PORT` is the listener's, and a credential route leads there.
fn with_server() -> (World, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut world = World::new(users()[0]);
    world.set("PORT", port.to_string());
    world.set("MY_API_KEY", "sk-real-0123456789");
    world.configure(&format!(
        "credentials: [{{env: MY_API_KEY, upstream: 'http://localhost:{port}', max_request: 1GiB}}]"
    ));
    world.write("send.py", include_str!("delivery.py"));
    (world, listener)
}

fn send(world: &World, flags: &str, way: &str, size: usize) -> Ran {
    world.sh(&format!("stell run {flags} -- python3 -I send.py {way} $PORT {size}")).ok()
}

/// The server, as the command names it on this `way`.
fn name_of(listener: &TcpListener, way: &str) -> String {
    let host = if way == "direct" { "127.0.0.1" } else { "localhost" };
    format!("{host}:{}", listener.local_addr().unwrap().port())
}

fn accept(listener: &TcpListener) -> TcpStream {
    listener.set_nonblocking(true).unwrap();
    let mut accepted = None;
    eventually("a connection arrives", || {
        accepted = listener.accept().ok();
        accepted.is_some()
    });
    accepted.unwrap().0
}

/// Reads once, and returns how many zero bytes came, or `None` at the end.
fn read_zeros(stream: &mut TcpStream) -> io::Result<Option<usize>> {
    let mut buffer = [0; 64 << 10];
    Ok(match stream.read(&mut buffer)? {
        0 => None,
        length => Some(buffer[..length].iter().filter(|byte| **byte == 0).count()),
    })
}

fn read_all_zeros(stream: &mut TcpStream) -> io::Result<usize> {
    let mut zeros = 0;
    while let Some(more) = read_zeros(stream)? {
        zeros += more;
    }
    Ok(zeros)
}

/// Reads so slowly that the command ends with every buffer full, and stops once it has.
fn read_until_sent(world: &World, stream: &mut TcpStream) -> usize {
    let mut zeros = 0;
    while !world.has("sent") {
        zeros += read_zeros(stream).unwrap().unwrap();
        sleep(Duration::from_millis(20));
    }
    zeros
}

/// Takes the rest only well after the command has ended, and after sending it `answer`.
fn read_late(world: &World, stream: &mut TcpStream, answer: &[u8]) -> usize {
    let early = read_until_sent(world, stream);
    sleep(Duration::from_secs(2));
    stream.write_all(answer).unwrap();
    early + read_all_zeros(stream).unwrap()
}

/// Runs `test` for all `ways` at once, since each mostly waits.
fn at_once(ways: &[(&str, &str)], test: impl Fn(&str, &str) + Sync) {
    scope(|threads| {
        for (flags, way) in ways {
            threads.spawn(|| test(flags, way));
        }
    });
}

#[test]
fn a_large_upload_arrives_whole_though_the_server_answers_early() {
    at_once(&WAYS, |flags, way| {
        let (world, listener) = with_server();
        let answer = b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nso far";
        scope(|threads| {
            let server = threads.spawn(|| read_late(&world, &mut accept(&listener), answer));
            send(&world, flags, way, LARGE).never_says(WARNING);
            assert_eq!(server.join().unwrap(), LARGE, "{flags} {way}");
        });
    });
}

#[test]
fn a_few_bytes_arrive_though_the_command_ends_at_once() {
    for (flags, way) in WAYS {
        let (world, listener) = with_server();
        // The server accepts only afterwards and never answers, which the run does not wait for.
        send(&world, flags, way, 5).never_says(WARNING);
        assert_eq!(read_all_zeros(&mut accept(&listener)).unwrap(), 5, "{flags} {way}");
    }
}

#[test]
fn the_reply_of_a_published_port_arrives_after_the_server_has_ended() {
    let (world, listener) = with_server();
    let address = listener.local_addr().unwrap();
    drop(listener);
    scope(|threads| {
        let visitor = threads.spawn(|| {
            eventually("the server listens", || world.has("listening"));
            read_late(&world, &mut TcpStream::connect(address).unwrap(), b"more")
        });
        send(&world, "--publish $PORT", "published", LARGE).never_says(WARNING);
        assert_eq!(visitor.join().unwrap(), LARGE);
    });
}

#[test]
fn bytes_wait_for_a_connection_that_is_still_being_made() {
    at_once(&[WAYS[0], WAYS[4], WAYS[5]], |flags, way| {
        let (world, listener) = with_server();
        // With its queue full, a listener ignores whoever dials, who tries again a second later.
        rustix::net::listen(&listener, 0).unwrap();
        let _in_the_queue = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        scope(|threads| {
            let server = threads.spawn(|| {
                eventually("the command has sent", || world.has("sent"));
                sleep(Duration::from_millis(700));
                accept(&listener);
                read_all_zeros(&mut accept(&listener)).unwrap()
            });
            send(&world, flags, way, 5).never_says(WARNING);
            assert_eq!(server.join().unwrap(), 5, "{way}");
        });
    });
}

#[test]
fn bytes_for_a_server_that_proves_absent_are_warned_of_though_the_command_runs_on() {
    let (world, listener) = with_server();
    let to = name_of(&listener, "direct");
    // The first attempt to dial is ignored, and the next finds the port closed.
    rustix::net::listen(&listener, 0).unwrap();
    let _in_the_queue = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let send = format!("python3 -I send.py direct {} 5", listener.local_addr().unwrap().port());
    let run = world.pause_between("--host-port $PORT", &send, "sleep 2");
    drop(listener);
    run.resume().ok().says(&format!("sent to {to} {WARNING}: Connection refused"));
}

#[test]
fn a_server_that_stops_reading_gets_a_reset_and_the_user_a_warning() {
    at_once(&[WAYS[0], WAYS[5]], |flags, way| {
        let (world, listener) = with_server();
        let to = name_of(&listener, way);
        scope(|threads| {
            let server = threads.spawn(|| {
                let mut stream = accept(&listener);
                read_until_sent(&world, &mut stream);
                stream
            });
            send(&world, flags, way, 2 * LARGE)
                .says(&format!("sent to {to} {WARNING}: it was still on its way"));
            let end = read_all_zeros(&mut server.join().unwrap());
            assert_eq!(end.unwrap_err().kind(), ErrorKind::ConnectionReset, "{way}");
        });
    });
}

#[test]
fn a_server_that_hangs_up_after_the_command_has_ended_is_named() {
    at_once(&[WAYS[0], WAYS[4], WAYS[5]], |flags, way| {
        let (world, listener) = with_server();
        let to = name_of(&listener, way);
        scope(|threads| {
            threads.spawn(|| {
                let mut stream = accept(&listener);
                read_until_sent(&world, &mut stream);
                sleep(Duration::from_secs(2));
            });
            send(&world, flags, way, 2 * LARGE)
                .says(&format!("sent to {to} {WARNING}: the connection ended first"));
        });
    });
}

#[test]
fn a_request_behind_one_that_is_never_answered_is_not_dropped_in_silence() {
    let (world, _listener) = with_server();
    send(&world, "--allow-host localhost:$PORT", "pipelined", 5).says(WARNING);
}

/// A connection that was waited for in vain would end with a warning.
#[test]
fn an_endless_download_is_not_waited_for() {
    let (world, listener) = with_server();
    let port = listener.local_addr().unwrap().port();
    for options in ["--noproxy '*'", "--noproxy ''", "--noproxy '' --proxytunnel"] {
        scope(|threads| {
            threads.spawn(|| {
                let mut stream = accept(&listener);
                read_zeros(&mut stream).unwrap();
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
                while stream.write_all(&[b'x'; 4096]).is_ok() {}
            });
            let script = format!(
                "curl -s {options} localhost:{port} | (head -c 100000 > part; touch got; cat > /dev/null) &
                until test -e got; do sleep .05; done; rm got; wc -c < part"
            );
            world
                .inside("--allow-host localhost:$PORT", &script)
                .prints("100000\n")
                .never_says(WARNING);
        });
    }
}
