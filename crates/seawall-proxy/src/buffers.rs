//! Bytes on their way in and out. A connection holds memory only while it has some.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

/// The least room that a read is given.
const ROOM: usize = 16 << 10;
/// The most that is set aside on a header's word alone, and the largest buffer that is reused.
pub const MOST_ROOM: usize = 1 << 20;
const MOST_SPARES: usize = 64;
const MOST_SLICES: usize = 64;
/// From this size on, bytes are passed on where they lie, and not copied.
pub const LARGE: usize = 32 << 10;

thread_local! {
    static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Bytes that are added at the end and taken from the start.
#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.start += count;
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.with_room(bytes.len()).extend_from_slice(bytes);
    }

    #[inline]
    fn with_room(&mut self, room: usize) -> &mut Vec<u8> {
        if self.bytes.capacity() - self.bytes.len() < room {
            self.grow(room);
        }
        &mut self.bytes
    }

    fn grow(&mut self, room: usize) {
        if self.bytes.capacity() == 0 {
            self.bytes = SPARES.with_borrow_mut(Vec::pop).unwrap_or_default();
        } else if self.start >= self.bytes.len() / 2 {
            self.bytes.drain(..std::mem::take(&mut self.start));
        }
        self.bytes.reserve(room);
    }

    /// Gives its memory back, if it holds nothing.
    #[inline]
    pub fn release(&mut self) {
        if self.start == self.bytes.len() && self.bytes.capacity() > 0 {
            let Self { mut bytes, .. } = std::mem::take(self);
            bytes.clear();
            SPARES.with_borrow_mut(|spares| {
                if spares.len() < MOST_SPARES && bytes.capacity() <= MOST_ROOM {
                    spares.push(bytes);
                }
            });
        }
    }

    /// Reads once, with room for the `needed` bytes that are known to be coming.
    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut (impl AsyncRead + Unpin),
        needed: usize,
    ) -> Poll<io::Result<usize>> {
        self.release();
        let read = pin!(from.read_buf(self.with_room(ROOM + needed.min(MOST_ROOM / 2)))).poll(cx);
        self.release();
        read
    }
}

/// What is still to be written to a socket.
#[derive(Default)]
pub struct Output {
    /// These come before `tail`.
    chunks: VecDeque<Bytes>,
    tail: Buffer,
    length: usize,
}

impl Output {
    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.length += bytes.len();
        self.tail.push(bytes);
    }

    #[inline]
    pub fn push_shared(&mut self, bytes: Bytes) {
        if bytes.len() < LARGE {
            return self.push(&bytes);
        }
        let before = Bytes::copy_from_slice(self.tail.unread());
        self.tail.consume(before.len());
        self.length += bytes.len();
        self.chunks.extend([before, bytes].into_iter().filter(|chunk| !chunk.is_empty()));
    }

    /// Writes as much as `to` takes at once, and keeps a copy of only the rest.
    pub fn push_through(&mut self, bytes: &[u8], to: &mut (impl AsyncWrite + Unpin)) {
        let (mut cx, mut written) = (Context::from_waker(Waker::noop()), 0);
        // An error comes again at the next write.
        if let Poll::Ready(Ok(())) = self.poll_drain(&mut cx, to)
            && let Poll::Ready(Ok(count)) = Pin::new(to).poll_write(&mut cx, bytes)
        {
            written = count;
        }
        self.push(&bytes[written..]);
    }

    /// Writes it all.
    pub fn poll_drain(
        &mut self,
        cx: &mut Context<'_>,
        to: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        while self.length > 0 {
            let to = Pin::new(&mut *to);
            let mut written = ready!(match self.chunks.is_empty() {
                true => to.poll_write(cx, self.tail.unread()),
                false => {
                    let all =
                        self.chunks.iter().map(|chunk| &chunk[..]).chain([self.tail.unread()]);
                    to.poll_write_vectored(
                        cx,
                        &Vec::from_iter(all.take(MOST_SLICES).map(IoSlice::new)),
                    )
                }
            })?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.length -= written;
            while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= written) {
                written -= chunk.len();
            }
            match self.chunks.front_mut() {
                Some(chunk) => chunk.advance(written),
                None => self.tail.consume(written),
            }
        }
        self.tail.release();
        Pin::new(to).poll_flush(cx)
    }
}
