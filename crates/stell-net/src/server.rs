//! The thread that accepts at every door, and how it ends.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::process::Resource;
use stell_base::{Context, Host, Result};
use stell_plan::net::{HostName, Refusal, Serves};
use tokio::net::unix::pipe;
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::sync::{Semaphore, watch};

use crate::dial::Dialer;
use crate::upstream::UserProxy;
use crate::{Outcome, Traffic, Via, credentials, head, proxy, relay, stub};

const MOST_CONNECTIONS: u64 = 2048;
/// Descriptors that are left for the watcher and the journal.
const RESERVED_DESCRIPTORS: u64 = 128;
/// Once the command has ended, the time for what it last sent to be delivered.
const GRACE: Duration = Duration::from_millis(500);

/// Makes a TCP socket inside the sandbox: for IPv6 if the flag is set.
type SocketInside = Box<dyn Fn(bool) -> io::Result<OwnedFd> + Send + Sync>;

/// A gateway that is ready, so that nothing can fail for a reason that was known beforehand.
pub struct Server {
    dialer: Dialer,
    doors: Vec<(Serves, OwnedFd)>,
}

/// A gateway at work. Dropping it closes its connections, and waits until each has been reported.
#[derive(Debug)]
pub struct Serving(Option<(PipeWriter, JoinHandle<io::Result<()>>)>);

fn listen_on_host(port: u16) -> Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .step(&format!("listen on the host's port {port}"))
        .map_err(|error| error.with_hint("stop what is using that port, or choose another"))
}

impl Server {
    /// Takes the published ports, and reads the user's own proxy settings.
    pub fn new(traffic: Arc<Traffic>, host: &Host) -> Result<Self> {
        let mut doors = Vec::new();
        for port in &traffic.gateway.publish {
            let both = [
                Some(listen_on_host(*port)?),
                TcpListener::bind((Ipv6Addr::LOCALHOST, *port)).ok(),
            ];
            doors.extend(both.into_iter().flatten().map(|it| (Serves::Published, it.into())));
        }
        Ok(Self { dialer: Dialer::new(traffic, UserProxy::of(host)?), doors })
    }

    /// Starts serving its own listeners and `doors`.
    pub fn start(
        mut self,
        doors: Vec<(Serves, OwnedFd)>,
        inside: impl Fn(bool) -> io::Result<OwnedFd> + Send + Sync + 'static,
    ) -> Result<Serving> {
        self.doors.extend(doors);
        let started = io::pipe().and_then(|(stopped, stop)| {
            let thread =
                std::thread::Builder::new().spawn(|| self.run(stopped, Box::new(inside)))?;
            Ok(Serving(Some((stop, thread))))
        });
        started.step("start the gateway")
    }

    fn run(self, stopped: PipeReader, inside: SocketInside) -> io::Result<()> {
        // Many commands never connect, and need no runtime.
        let mut ready: Vec<_> =
            self.doors.iter().map(|(_, door)| PollFd::new(door, PollFlags::IN)).collect();
        ready.push(PollFd::new(&stopped, PollFlags::IN));
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
        if ready[..self.doors.len()].iter().all(|door| door.revents().is_empty()) {
            return Ok(());
        }
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().max_blocking_threads(16).build()?;
        let served = runtime.block_on(self.serve(stopped, inside));
        // A look-up that is still waiting for an answer is left behind.
        runtime.shutdown_background();
        served
    }

    async fn serve(self, stopped: PipeReader, inside: SocketInside) -> io::Result<()> {
        let descriptors = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let spare = descriptors.saturating_sub(RESERVED_DESCRIPTORS + self.doors.len() as u64);
        let most = (spare / 2).clamp(8, MOST_CONNECTIONS) as u32;
        let (stop, stopping) = watch::channel(false);
        let porter = Arc::new(Porter {
            dialer: Arc::new(self.dialer),
            room: Semaphore::new(most as usize).into(),
            inside,
        });
        let mut doors = tokio::task::JoinSet::new();
        for (serves, door) in self.doors {
            rustix::io::ioctl_fionbio(&door, true)?;
            if serves == Serves::Names {
                let door = UdpSocket::from_std(door.into())?;
                doors.spawn(stub::serve(porter.dialer.traffic.clone(), door, stopping.clone()));
            } else {
                let door = tokio::net::TcpListener::from_std(door.into())?;
                doors.spawn(porter.clone().attend(serves, door, stopping.clone()));
            }
        }
        pipe::Receiver::from_owned_fd(stopped.into())?.readable().await?;
        stop.send_replace(true);
        doors.join_all().await;
        let _ = tokio::time::timeout(GRACE, porter.room.acquire_many(most)).await;
        Ok(())
    }
}

struct Porter {
    dialer: Arc<Dialer>,
    room: Arc<Semaphore>,
    inside: SocketInside,
}

impl Porter {
    /// Takes what comes to `door`. When told to stop, it still takes what the command left there.
    async fn attend(
        self: Arc<Self>,
        serves: Serves,
        door: tokio::net::TcpListener,
        mut stopping: watch::Receiver<bool>,
    ) {
        // A client that has gone again cannot be admitted, and needs nothing more.
        loop {
            tokio::select! {
                accepted = door.accept() => match accepted {
                    Ok((client, _)) => drop(self.admit(serves, client)),
                    // Out of descriptors or memory, for now.
                    Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
                },
                _ = stopping.changed() => break,
            }
        }
        let Ok(door) = door.into_std() else { return };
        while serves != Serves::Published
            && let Ok((client, _)) = door.accept()
        {
            let client = client.set_nonblocking(true).and_then(|()| TcpStream::from_std(client));
            let _ = client.and_then(|client| self.admit(serves, client));
        }
    }

    fn admit(self: &Arc<Self>, serves: Serves, client: TcpStream) -> io::Result<()> {
        let traffic = &self.dialer.traffic;
        let dialled = client.local_addr()?;
        let Ok(place) = self.room.clone().try_acquire_owned() else {
            let refusal = Refusal::firm("too many connections are open");
            let (via, to) = match serves {
                Serves::Route(at) => {
                    (Via::Route, Some(traffic.gateway.routes[at].route.upstream.endpoint.clone()))
                }
                Serves::Proxy => (Via::Http, None),
                Serves::Published => (Via::Published, Some(traffic.meaning(dialled))),
                _ => (Via::Direct, Some(traffic.meaning(dialled))),
            };
            if matches!(via, Via::Route | Via::Http) {
                // Closing with the request unread would reset the connection ahead of the answer.
                let mut client = client.into_std()?;
                let _ = io::Read::read(&mut client, &mut [0; 4096]);
                let _ = client.write(
                    head::answer(hyper::StatusCode::SERVICE_UNAVAILABLE, &refusal.reason)
                        .as_bytes(),
                );
            }
            traffic.refuse(via, to.as_ref(), refusal);
            return Ok(());
        };
        client.set_nodelay(true)?;
        let porter = self.clone();
        tokio::spawn(async move {
            // A connection that breaks is its two ends' business.
            let _ = match serves {
                Serves::Route(at) => {
                    Box::pin(credentials::serve(porter.dialer.clone(), at, client)).await
                }
                Serves::Proxy => proxy::serve(porter.dialer.clone(), client).await,
                Serves::Published => porter.lead_in(client, dialled.port()).await,
                _ => porter.lead_out(client, dialled).await,
            };
            drop(place);
        });
        Ok(())
    }

    async fn lead_out(&self, client: TcpStream, dialled: SocketAddr) -> io::Result<()> {
        match self.dialer.tunnel(Via::Direct, &self.dialer.traffic.meaning(dialled)).await {
            Ok(tunnel) => tunnel.carry(client, Vec::new()).await,
            Err(_) => relay::reset(&client),
        }
    }

    async fn lead_in(&self, client: TcpStream, port: u16) -> io::Result<()> {
        let meter =
            self.dialer.traffic.meter(Via::Published, &HostName::Name("localhost".into()).at(port));
        let connect = async |address: SocketAddr| {
            let socket = std::net::TcpStream::from((self.inside)(address.is_ipv6())?);
            socket.set_nonblocking(true).and_then(|()| socket.set_nodelay(true))?;
            TcpSocket::from_std_stream(socket).connect(address).await
        };
        let server = match connect((Ipv4Addr::LOCALHOST, port).into()).await {
            Err(_) => connect((Ipv6Addr::LOCALHOST, port).into()).await,
            connected => connected,
        };
        let Ok(server) = server else {
            meter.end_as(Outcome::Failed("nothing inside listens on that port".into()));
            return relay::reset(&client);
        };
        relay::both_ways(&server, &client, &meter, async { Ok(()) }).await
    }
}

impl Serving {
    /// Ends it, and says whether it had failed.
    pub fn stop(&mut self) -> Result<()> {
        let Some((mut stop, thread)) = self.0.take() else { return Ok(()) };
        // A copy of the pipe may live on in another run's init, so closing it would not do.
        let _ = (!thread.is_finished()).then(|| stop.write(b"."));
        thread
            .join()
            .unwrap_or_else(|_| Err(io::Error::other("it panicked")))
            .step("serve the network")
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
