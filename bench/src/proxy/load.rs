//! Clients that each send a pipeline, wait for all its replies, and send the next.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use seawall_proxy::wire::resp::command;
use seawall_testbed::Process;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, LocalRuntime};
use tokio::task::JoinSet;

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Redis,
    Memcached,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub connections: usize,
    pub pipeline: usize,
    pub keys: usize,
    pub keys_at_once: usize,
    pub value: usize,
    pub writes: bool,
}

pub struct Figure {
    /// Requests a second.
    pub rate: f64,
    /// The proxy's seconds a request.
    pub cpu: f64,
    /// Of a whole pipeline, in seconds.
    pub p99: f64,
}

pub struct Load {
    runtime: LocalRuntime,
    sockets: Vec<TcpStream>,
    /// Pipelines to choose from, made beforehand. Each has replies of this many bytes.
    pipelines: Rc<[Vec<u8>]>,
    reply_bytes: usize,
    depth: usize,
    proxy: u32,
}

/// All of one length, and spread by the default hash.
fn key(number: usize) -> String {
    format!("{:08x}:article", (number as u32).wrapping_mul(0x9e37_79b9))
}

impl Protocol {
    /// A request, and the length of its reply.
    fn set(self, key: &str, size: usize) -> (Vec<u8>, usize) {
        let value = "x".repeat(size);
        match self {
            Self::Redis => (command(&[b"SET", key.as_bytes(), value.as_bytes()]), "+OK\r\n".len()),
            Self::Memcached => {
                (format!("set {key} 0 0 {size}\r\n{value}\r\n").into(), "STORED\r\n".len())
            }
        }
    }

    fn get(self, keys: &[String], size: usize) -> (Vec<u8>, usize) {
        let each = |header: String| keys.len() * (header.len() + size + 2);
        let words = |verb| {
            command(&Vec::from_iter([verb].into_iter().chain(keys.iter().map(String::as_bytes))))
        };
        match (self, keys.len()) {
            (Self::Redis, 1) => (words(b"GET"), each(format!("${size}\r\n"))),
            (Self::Redis, count) => {
                (words(b"MGET"), format!("*{count}\r\n").len() + each(format!("${size}\r\n")))
            }
            (Self::Memcached, _) => {
                let request = format!("get {}\r\n", keys.join(" ")).into();
                (request, each(format!("VALUE {} 0 {size}\r\n", keys[0])) + "END\r\n".len())
            }
        }
    }
}

impl Load {
    /// Stores the keys through the proxy, and connects.
    pub fn new(protocol: Protocol, shape: Shape, proxy: &Process) -> anyhow::Result<Self> {
        let mut random = fastrand::Rng::with_seed(5);
        let mut request = || {
            let keys =
                Vec::from_iter((0..shape.keys_at_once).map(|_| key(random.usize(..shape.keys))));
            if shape.writes {
                protocol.set(&keys[0], shape.value)
            } else {
                protocol.get(&keys, shape.value)
            }
        };
        let reply_bytes = request().1 * shape.pipeline;
        let count = (4 * shape.keys / shape.pipeline / shape.keys_at_once).clamp(200, 100_000);
        let pipelines =
            (0..count).map(|_| (0..shape.pipeline).flat_map(|_| request().0).collect()).collect();

        let runtime = Builder::new_current_thread().enable_all().build_local(Default::default())?;
        let sockets = runtime.block_on(async {
            let mut sockets = Vec::new();
            for _ in 0..shape.connections {
                sockets.push(TcpStream::connect(proxy.address()).await?);
                sockets[sockets.len() - 1].set_nodelay(true)?;
            }
            for numbers in Vec::from_iter(0..shape.keys).chunks(100) {
                let (sets, lengths): (Vec<_>, Vec<_>) =
                    numbers.iter().map(|at| protocol.set(&key(*at), shape.value)).unzip();
                exchange(
                    &mut sockets[0],
                    &sets.concat(),
                    &mut vec![0; lengths.iter().sum::<usize>() + 1],
                )
                .await?;
            }
            anyhow::Ok(sockets)
        })?;
        Ok(Self {
            runtime,
            sockets,
            pipelines,
            reply_bytes,
            depth: shape.pipeline,
            proxy: proxy.id(),
        })
    }

    pub fn run(&mut self, length: Duration) -> anyhow::Result<Figure> {
        let (began, cpu, mut latencies) = (Instant::now(), cpu_time(self.proxy)?, Vec::new());
        let turn = async {
            let mut clients = JoinSet::new();
            for mut socket in std::mem::take(&mut self.sockets) {
                let (pipelines, mut replies) =
                    (self.pipelines.clone(), vec![0; self.reply_bytes + 1]);
                clients.spawn_local(async move {
                    let (mut latencies, mut sent) = (Vec::new(), Instant::now());
                    while sent < began + length {
                        exchange(
                            &mut socket,
                            &pipelines[fastrand::usize(..pipelines.len())],
                            &mut replies,
                        )
                        .await?;
                        let now = Instant::now();
                        latencies.push(now - std::mem::replace(&mut sent, now));
                    }
                    anyhow::Ok((socket, latencies))
                });
            }
            while let Some(client) = clients.join_next().await {
                let (socket, own) = client??;
                self.sockets.push(socket);
                latencies.extend(own);
            }
            anyhow::Ok(())
        };
        let patiently = async { tokio::time::timeout(length * 40, turn).await };
        self.runtime.block_on(patiently).context("a reply was lost, or was not the value")??;

        let (took, requests) =
            (began.elapsed().as_secs_f64(), (latencies.len() * self.depth) as f64);
        let at = latencies.len() * 99 / 100;
        let p99 = latencies.select_nth_unstable(at).1.as_secs_f64();
        Ok(Figure { rate: requests / took, cpu: (cpu_time(self.proxy)? - cpu) / requests, p99 })
    }
}

/// A miss or an error has another length, and so leaves the replies out of step or never ends.
/// `room` has a byte to spare, since only a short read tells Tokio that no more is waiting.
async fn exchange(socket: &mut TcpStream, requests: &[u8], room: &mut [u8]) -> anyhow::Result<()> {
    socket.write_all(requests).await?;
    let mut filled = 0;
    while filled < room.len() - 1 {
        let read = socket.read(&mut room[filled..]).await?;
        ensure!(read > 0, "the proxy hung up");
        filled += read;
    }
    let replies = &room[..filled];
    ensure!(
        filled < room.len()
            && replies.ends_with(b"\r\n")
            && matches!(replies, [b'$' | b'*' | b'+' | b'V', ..] | [b'S', b'T', ..]),
        "a reply is wrong"
    );
    Ok(())
}

/// In seconds, of all its threads.
fn cpu_time(process: u32) -> anyhow::Result<f64> {
    let mut nanos = 0.0;
    for thread in std::fs::read_dir(format!("/proc/{process}/task"))? {
        let figures = std::fs::read_to_string(thread?.path().join("schedstat"))?;
        nanos += figures.split(' ').next().unwrap_or_default().parse::<f64>()?;
    }
    Ok(nanos / 1e9)
}
