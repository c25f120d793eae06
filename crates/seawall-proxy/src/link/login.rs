//! What is said on a new connection before any client's request.

use std::future::poll_fn;

use bytes::Bytes;
use seawall_remote::{Credentials, Endpoint, Fault, Protocol, Stream};
use tokio::io::AsyncWriteExt;

use super::reader::Reader;
use crate::wire::resp::command;

pub async fn log_in(
    stream: &mut Stream,
    reader: &mut Reader,
    endpoint: &Endpoint,
    is_resp3: bool,
) -> Result<(), Fault> {
    let failed = |cause: &dyn std::fmt::Display| Fault::unavailable(format!("{endpoint}: {cause}"));
    let mut ask =
        async |request: &[u8]| ask(stream, reader, request).await.map_err(|cause| failed(&cause));
    // A server's own words may quote the password.
    let rejected = || failed(&"it rejected the proxy's password; correct that in the proxy's file");
    match (endpoint.protocol, &endpoint.credentials) {
        (_, None) => {}
        (Protocol::Redis, Some(Credentials { user, password })) => {
            let words = [Some("AUTH"), user.as_deref(), Some(password)];
            let reply =
                ask(&command(&Vec::from_iter(words.into_iter().flatten().map(str::as_bytes))))
                    .await?;
            if reply.starts_with(b"-ERR max number of clients") {
                return Err(failed(&"it has reached its maxclients"));
            }
            // As with twemproxy, clients may be asked for a password that the servers do without.
            let wants_none = memchr::memmem::find(&reply, b"without any password configured")
                .is_some()
                || reply.starts_with(b"-ERR Client sent AUTH");
            (reply[0] == b'+' || wants_none).then_some(()).ok_or_else(rejected)?;
        }
        // A login is a `set`, which a server that wants none would store for anyone to read.
        (Protocol::Memcached, Some(Credentials { user, password })) => {
            if ask(b"get seawall:probe\r\n").await?.starts_with(b"CLIENT_ERROR") {
                let login = format!("{} {password}", user.as_deref().unwrap_or_default());
                let reply =
                    ask(format!("set auth 0 0 {}\r\n{login}\r\n", login.len()).as_bytes()).await?;
                reply.starts_with(b"STORED").then_some(()).ok_or_else(rejected)?;
            }
        }
    }
    if endpoint.db != 0 {
        let reply = ask(&command(&[b"SELECT", endpoint.db.to_string().as_bytes()])).await?;
        let refusal = || {
            failed(&format_args!("SELECT failed: {}", String::from_utf8_lossy(&reply).trim_end()))
        };
        (reply[0] == b'+').then_some(()).ok_or_else(refusal)?;
    }
    if is_resp3 && ask(&command(&[b"HELLO", b"3"])).await?[0] != b'%' {
        return Err(failed(
            &"it refused HELLO 3; have the client use RESP2, or use Redis 6 or later",
        ));
    }
    Ok(())
}

async fn ask(stream: &mut Stream, reader: &mut Reader, request: &[u8]) -> std::io::Result<Bytes> {
    stream.write_all(request).await?;
    stream.flush().await?;
    loop {
        if poll_fn(|cx| reader.poll_fill(cx, stream)).await? == 0 {
            return Err(std::io::Error::other("it closed the connection"));
        }
        let surprise = |what| std::io::Error::other(format!("it sent {what}"));
        if let Some(reply) = reader.whole().map_err(surprise)? {
            return Ok(reply);
        }
    }
}
