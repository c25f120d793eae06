//! A stream that counts its bytes.

use std::fmt::Display;
use std::io;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Address, tls};
use crate::fault::Fault;

trait Socket: AsyncRead + AsyncWrite + Send {}

impl<S: AsyncRead + AsyncWrite + Send> Socket for S {}

/// A connection to a server, be it TCP, TLS or a Unix socket.
pub struct Stream {
    socket: Pin<Box<dyn Socket>>,
    meter: Arc<Meter>,
    /// Whether the server has sent anything yet.
    heard: bool,
}

/// What can be seen of a [`Stream`] that another task owns.
#[derive(Default)]
pub(crate) struct Meter {
    bytes: AtomicU64,
    /// In TLS 1.3 a server rejects a client's certificate only after the handshake has succeeded.
    rejection: OnceLock<String>,
}

impl Meter {
    pub fn traffic(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// The fault for a stream that has ended.
    pub fn lost(&self, address: &Address, cause: impl Display) -> Fault {
        match self.rejection.get() {
            Some(rejection) => Fault::config(format!("{address}: {rejection}")),
            None => Fault::unavailable(format!("lost the connection to {address}: {cause}")),
        }
    }
}

impl Stream {
    pub(crate) fn new(socket: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        Self { socket: Box::pin(socket), meter: Arc::default(), heard: false }
    }

    pub(crate) fn meter(&self) -> Arc<Meter> {
        Arc::clone(&self.meter)
    }

    /// A server that turns us away may hang up before our first write. Leaving that failure to the
    /// read gets its reason, where the write would get a broken pipe.
    fn excuse<T>(&self, written: io::Result<T>, otherwise: T) -> io::Result<T> {
        written.or_else(|error| if self.heard { Err(error) } else { Ok(otherwise) })
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = ready!(self.socket.as_mut().poll_read(cx, buffer));
        if let Err(error) = &read
            && !self.heard
            && let Some(rejection) = tls::mismatch(error)
        {
            self.meter.rejection.get_or_init(|| rejection);
        }
        self.heard = true;
        self.meter.bytes.fetch_add((buffer.filled().len() - before) as u64, Relaxed);
        Poll::Ready(read)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(self.socket.as_mut().poll_write(cx, bytes));
        if let Ok(count) = written {
            self.meter.bytes.fetch_add(count as u64, Relaxed);
        }
        Poll::Ready(self.excuse(written, bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = ready!(self.socket.as_mut().poll_flush(cx));
        Poll::Ready(self.excuse(flushed, ()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_shutdown(cx)
    }
}
