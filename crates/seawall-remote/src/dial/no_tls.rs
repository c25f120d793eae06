//! Takes the place of TLS in a build without it.

use std::io;

use tokio::net::TcpStream;

use super::Stream;
use crate::fault::Fault;

pub(super) enum Tls {}

impl Tls {
    pub fn new(_: Option<String>, _: Option<(String, String)>) -> Result<Self, Fault> {
        Err(Fault::config("this build has no support for TLS: enable the Cargo feature `tls`"))
    }

    pub async fn secure(&self, _: &str, _: TcpStream) -> io::Result<Stream> {
        match *self {}
    }
}

pub(super) fn mismatch(_: &io::Error) -> Option<String> {
    None
}
