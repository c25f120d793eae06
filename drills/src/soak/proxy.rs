//! A proxy whose clients come and go, while its servers fail and it reloads.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};

use redis::Commands;
use seawall_testbed::{Port, Proxy, Redis};

use super::{Round, afflict};
use crate::clock::ms;
use crate::report::in_parallel;
use crate::rig::Backend;
use crate::vitals::Vitals;

const CLIENTS: usize = 4;
const KEYS: usize = 200;

/// The only writer of its keys. Their values rise with each write.
#[derive(Clone)]
struct Client {
    number: usize,
    writes: u64,
    /// For each key, the least value that it may still have.
    floors: Vec<u64>,
}

pub fn on_a_mirror(more: &mut dyn FnMut(Round) -> bool) {
    run(Backend::Mirror, "", more);
}

pub fn ejecting(more: &mut dyn FnMut(Round) -> bool) {
    run(
        Backend::Ring,
        "auto_eject_hosts = true\nserver_retry_timeout = '500ms'\nhot_keys = true",
        more,
    );
}

fn run(backend: Backend, settings: &str, more: &mut dyn FnMut(Round) -> bool) {
    let (servers, dashboard) = ([(); 3].map(|()| Redis::start()), Port::free());
    let pools = backend.file(&servers.each_ref().map(Redis::url));
    let file = format!("{pools}\n[proxy.soak]\nlisten = 'LISTEN'\ntimeout = '300ms'\n{settings}");
    let program =
        std::env::current_exe().expect("cannot find this program").with_file_name("seawall");
    let words =
        [&*program.to_string_lossy(), "proxy", "--dashboard", &dashboard.number.to_string()];
    let proxy = Proxy::start(&words, "seawall.toml", &file);

    let client = |number| Client { number, writes: 0, floors: vec![0; KEYS] };
    let mut clients = Vec::from_iter((0..CLIENTS).map(client));
    loop {
        let stop = AtomicBool::new(false);
        let seen = thread::scope(|scope| {
            let work = |client: &mut Client| client.work(&proxy.address(), &stop);
            let traffic = scope.spawn({
                let clients = &mut clients;
                move || in_parallel(clients, work)
            });
            sleep(ms(1000));
            afflict(&servers.each_ref().map(|server| &**server));
            sleep(ms(fastrand::u64(..1000)));
            proxy.hang_up();
            sleep(ms(2000));
            stop.store(true, Relaxed);
            traffic.join().expect("a client panicked")
        });
        sleep(ms(1000));
        let (answers, wrong): (Vec<_>, Vec<_>) = seen.into_iter().unzip();
        let vitals =
            Vitals::of(proxy.id(), tasks(dashboard.number).expect("the proxy has no metrics"));
        if !more(Round { answers: answers.iter().sum(), wrong: wrong.concat(), vitals }) {
            return;
        }
    }
}

fn tasks(port: u16) -> Option<usize> {
    let mut socket = TcpStream::connect(("127.0.0.1", port)).ok()?;
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").ok()?;
    let mut lines = BufReader::new(socket).lines().map_while(Result::ok);
    let line = lines.find(|line| line.starts_with("seawall_proxy_tasks"))?;
    Some(line.rsplit(' ').next()?.parse::<f64>().ok()? as usize)
}

impl Client {
    /// Returns how many values it read, and those that were another key's or had been replaced.
    fn work(&mut self, address: &str, stop: &AtomicBool) -> (u64, Vec<String>) {
        let (mut answers, mut wrong) = (0, Vec::new());
        let proxy = redis::Client::open(format!("redis://{address}")).expect("a valid URL");
        while !stop.load(Relaxed) {
            let mut connection = proxy.get_connection().expect("the proxy has died");
            for _ in 0..fastrand::usize(1..100) {
                let at = (KEYS as f64 * fastrand::f64().powi(3)) as usize;
                let key = format!("{}:{at}", self.number);
                self.writes += 1;
                // A write that failed may or may not have run.
                let is_done = match fastrand::u8(..10) {
                    0 => connection.del::<_, ()>(&key).is_ok(),
                    1..=3 => {
                        connection.set::<_, _, ()>(&key, format!("{key}={}", self.writes)).is_ok()
                    }
                    _ => {
                        if let Ok(Some(value)) = connection.get::<_, Option<String>>(&key) {
                            let number = value
                                .strip_prefix(&format!("{key}="))
                                .and_then(|text| text.parse().ok());
                            let floor = self.floors[at];
                            wrong.extend(
                                (number < Some(floor))
                                    .then(|| format!("{key}: {value} after {floor}")),
                            );
                            answers += 1;
                        }
                        false
                    }
                };
                if is_done {
                    self.floors[at] = self.writes;
                }
                sleep(ms(2));
            }
        }
        (answers, wrong)
    }
}
