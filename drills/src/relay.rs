//! A relay in front of Redis that can cut subscriptions and leave all other connections alone.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread;

use seawall_testbed::wait_until;

use crate::crew::WORKERS;

/// Either kind lasts: a subscription made afresh meets the same end.
#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    /// The connection closes in place of its next message.
    Closed,
    /// The connection stays open and carries nothing, so only a heartbeat can tell.
    Silent,
}

pub struct Relay {
    pub address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    cut: OnceLock<Cut>,
    subscriptions: AtomicUsize,
    dropped: AtomicBool,
}

impl Relay {
    pub fn start(server: String) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("no port for the relay");
        let relay = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = relay.state.clone();
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !state.dropped.load(SeqCst)) {
                _ = client.and_then(|client| state.join(client, TcpStream::connect(&server)?));
            }
        });
        relay
    }

    pub fn cut(&self, cut: Cut) {
        wait_until("every worker subscribes", || self.state.subscriptions.load(SeqCst) >= WORKERS);
        self.state.cut.get_or_init(|| cut);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.dropped.store(true, SeqCst);
        // Wakes the thread that accepts.
        _ = TcpStream::connect(self.address);
    }
}

impl State {
    fn join(self: &Arc<Self>, client: TcpStream, server: TcpStream) -> io::Result<()> {
        let subscribed = Arc::new(AtomicBool::new(false));
        for (from, to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
            to.set_nodelay(true)?;
            let (state, subscribed) = (self.clone(), subscribed.clone());
            thread::spawn(move || {
                _ = state.pump(&from, &to, &subscribed);
                _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
            });
        }
        Ok(())
    }

    fn pump(
        &self,
        mut from: &TcpStream,
        mut to: &TcpStream,
        subscribed: &AtomicBool,
    ) -> io::Result<()> {
        const COMMAND: &[u8] = b"SUBSCRIBE\r\n";
        let mut buffer = [0; 16 * 1024];
        while let count @ 1.. = from.read(&mut buffer)? {
            let bytes = &buffer[..count];
            let subscribes = bytes.windows(COMMAND.len()).any(|w| w.eq_ignore_ascii_case(COMMAND));
            if subscribes && !subscribed.swap(true, SeqCst) {
                self.subscriptions.fetch_add(1, SeqCst);
            }
            match self.cut.get().filter(|_| subscribed.load(SeqCst)) {
                None => to.write_all(bytes)?,
                Some(Cut::Silent) => {}
                Some(Cut::Closed) => break,
            }
        }
        Ok(())
    }
}
