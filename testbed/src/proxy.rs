//! A proxy that takes twemproxy's flags, with a file of the caller's.

use std::io::Read;
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Process;
use crate::process::{Site, deref_to_process};

/// Debian's place for it, which is not on an ordinary user's path.
const SBIN: &str = "/usr/sbin/nutcracker";

/// twemproxy, or `seawall proxy`. The servers behind it are the caller's to keep alive.
pub struct Proxy {
    process: Process,
    file: &'static str,
}

deref_to_process!(Proxy);

impl Proxy {
    /// The command that runs twemproxy.
    pub fn nutcracker() -> &'static str {
        if Path::new(SBIN).exists() { SBIN } else { "nutcracker" }
    }

    /// Runs `words` with a file of this name and text, in which `LISTEN` stands for its address.
    pub fn start(words: &[&str], file: &'static str, text: &str) -> Self {
        let command = |site: &Site| {
            let mut command = Command::new(words[0]);
            command.args(&words[1..]).arg("-c").arg(site.write(file, &filled(text, site)));
            command.args(["-a", "127.0.0.1", "-s", &site.side_port().to_string()]);
            command.args(["-o", "log", "-p", "pid"]);
            command
        };
        let listens = |site: &Site| {
            stats(site).is_some() && TcpStream::connect((Ipv4Addr::LOCALHOST, site.port())).is_ok()
        };
        Self { process: Process::start(command, listens), file }
    }

    /// Replaces its file, and returns the path.
    pub fn rewrite(&self, text: &str) -> PathBuf {
        self.site.write(self.file, &filled(text, &self.site))
    }

    /// What its stats port says.
    pub fn stats(&self) -> String {
        stats(&self.site).expect("the stats port does not answer")
    }
}

fn filled(text: &str, site: &Site) -> String {
    text.replace("LISTEN", &format!("127.0.0.1:{}", site.port()))
}

fn stats(site: &Site) -> Option<String> {
    let (mut socket, mut line) =
        (TcpStream::connect((Ipv4Addr::LOCALHOST, site.side_port())).ok()?, String::new());
    socket.read_to_string(&mut line).ok().map(|_| line)
}
