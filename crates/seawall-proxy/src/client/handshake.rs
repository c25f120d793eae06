//! The Redis commands that are about the connection, which the proxy answers itself.

use super::redis::{OK, shown};
use super::{Desk, Step};
use crate::station::Caller;
use crate::wire::commands::{Own, is};
use crate::wire::resp::write_string;

/// Clients go by this to choose their commands.
const REDIS_VERSION: &str = "7.0.0";
const LONGEST_NAME: usize = 1024;
const WRONG_PASSWORD: &[u8] = b"-WRONGPASS invalid username-password pair or user is disabled.\r\n";

pub struct Handshake {
    pub caller: Caller,
    pub is_welcome: bool,
    name: Vec<u8>,
}

fn string(bytes: &[u8]) -> Vec<u8> {
    let mut reply = Vec::new();
    write_string(bytes, &mut reply);
    reply
}

impl Handshake {
    pub fn new(caller: Caller, is_welcome: bool) -> Self {
        Self { caller, is_welcome, name: Vec::new() }
    }

    pub fn answer(
        &mut self,
        command: Own,
        words: &[&[u8]],
        desk: &Desk<'_>,
    ) -> Result<Option<Step>, String> {
        let reply = match (command, &words[1..]) {
            (Own::Ping, []) => b"+PONG\r\n".into(),
            (Own::Ping | Own::Echo, [text]) => string(text),
            (Own::Auth, [_]) if desk.login.is_none() => {
                return Err("AUTH was sent, but this pool has no password".into());
            }
            (Own::Auth, [password]) => self.log_in(b"default", password, desk).into(),
            (Own::Auth, [user, password]) => self.log_in(user, password, desk).into(),
            // The other protocol takes other connections to the servers.
            (Own::Hello, _) if !desk.outbox.replies().is_idle() => return Ok(Some(Step::Held)),
            (Own::Hello, options) => self.hello(options, desk)?,
            (Own::Select, [db]) => {
                let own = desk.station.pool.servers[0].endpoint.db.to_string();
                if *db != b"0" && *db != own.as_bytes() {
                    return Err("the pool has one database, which the proxy's file chooses".into());
                }
                OK.into()
            }
            (Own::Client, [what, rest @ ..]) => self.client(what, rest)?,
            (Own::Info, _) => string(info(desk).as_bytes()),
            _ => {
                let name = shown(words[0]).to_lowercase();
                return Err(format!("wrong number of arguments for '{name}' command"));
            }
        };
        desk.say(&reply);
        Ok(None)
    }

    fn log_in(&mut self, user: &[u8], password: &[u8], desk: &Desk<'_>) -> &'static [u8] {
        let is_right = desk.accepts(user, password);
        self.is_welcome |= is_right;
        if is_right { OK } else { WRONG_PASSWORD }
    }

    fn hello(&mut self, words: &[&[u8]], desk: &Desk<'_>) -> Result<Vec<u8>, String> {
        let (is_resp3, mut options) = match words {
            [] => (self.caller.is_resp3, words),
            [version @ (b"2" | b"3"), options @ ..] => (*version == b"3", options),
            _ => return Ok(b"-NOPROTO unsupported protocol version\r\n".into()),
        };
        loop {
            options = match options {
                [] => break,
                [option, user, password, rest @ ..] if is(option, "AUTH") => {
                    if self.log_in(user, password, desk) != OK {
                        return Ok(WRONG_PASSWORD.into());
                    }
                    rest
                }
                [option, name, rest @ ..] if is(option, "SETNAME") => {
                    self.rename(name).map(|_| rest)?
                }
                _ => {
                    return Err(
                        "HELLO takes a version, AUTH user password, and SETNAME name".into()
                    );
                }
            };
        }
        if !self.is_welcome {
            return Ok(b"-NOAUTH HELLO must be called with AUTH, or after it\r\n".into());
        }
        self.caller.is_resp3 = is_resp3;
        let number = |number: u64| format!(":{number}\r\n").into_bytes();
        let fields = [
            ("server", string(b"redis")),
            ("version", string(REDIS_VERSION.as_bytes())),
            ("proto", number(2 + u64::from(is_resp3))),
            ("id", number(self.caller.id)),
            ("mode", string(b"standalone")),
            ("role", string(b"master")),
            ("modules", b"*0\r\n".into()),
        ];
        let mut reply = Vec::from(if is_resp3 { "%7\r\n" } else { "*14\r\n" });
        for (name, value) in fields {
            reply.extend(string(name.as_bytes()).into_iter().chain(value));
        }
        Ok(reply)
    }

    fn rename(&mut self, name: &[u8]) -> Result<Vec<u8>, String> {
        if name.len() > LONGEST_NAME || !name.iter().all(u8::is_ascii_graphic) {
            return Err("a client's name takes up to 1,024 ASCII characters, and no space".into());
        }
        self.name = name.into();
        Ok(OK.into())
    }

    fn client(&mut self, what: &[u8], words: &[&[u8]]) -> Result<Vec<u8>, String> {
        Ok(match words {
            [name] if is(what, "SETNAME") => self.rename(name)?,
            [_, _] if is(what, "SETINFO") => OK.into(),
            [] if is(what, "ID") => format!(":{}\r\n", self.caller.id).into(),
            [] if is(what, "GETNAME") && !self.name.is_empty() => string(&self.name),
            [] if is(what, "GETNAME") => {
                if self.caller.is_resp3 { "_\r\n" } else { "$-1\r\n" }.into()
            }
            _ => {
                return Err(format!(
                    "unknown subcommand '{}', or one that cannot go through a proxy",
                    shown(what)
                ));
            }
        })
    }
}

/// It has no `run_id`, which is how Seawall's library knows a proxy.
fn info(desk: &Desk<'_>) -> String {
    let (version, clients) = (env!("CARGO_PKG_VERSION"), desk.station.pool.lasting.clients());
    format!(
        "# Server\r\nredis_version:{REDIS_VERSION}\r\nseawall_version:{version}\r\n\
         redis_mode:standalone\r\n\r\n# Clients\r\nconnected_clients:{clients}\r\n\r\n\
         # Persistence\r\nloading:0\r\n\r\n# Replication\r\nrole:master\r\n\r\n\
         # Cluster\r\ncluster_enabled:0\r\n"
    )
}
