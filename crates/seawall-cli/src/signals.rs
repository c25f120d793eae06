//! What a running service is told from outside.

use std::io;

use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream};

#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Reload,
    Stop,
}

pub struct Signals(LocalBoxStream<'static, Signal>);

impl Signals {
    /// A daemon also leaves its terminal's session, whose signals are not meant for it.
    #[cfg(unix)]
    pub fn listen(is_daemon: bool) -> io::Result<Self> {
        use rustix::process::Signal as Number;
        use tokio::signal::unix::{SignalKind, signal};

        if is_daemon {
            rustix::process::setsid()?;
        }
        let listen = |number: Number| signal(SignalKind::from_raw(number.as_raw()));
        // twemproxy lives through these, and scripts may still send them. A handler stays for good.
        for number in [Number::USR1, Number::USR2, Number::TTIN, Number::TTOU] {
            drop(listen(number)?);
        }
        let mut streams = Vec::new();
        for (number, meaning) in [
            (Number::HUP, Signal::Reload),
            (Number::TERM, Signal::Stop),
            (Number::INT, Signal::Stop),
        ] {
            let mut signal = listen(number)?;
            streams.push(stream::poll_fn(move |cx| signal.poll_recv(cx)).map(move |()| meaning));
        }
        Ok(Self(stream::select_all(streams).boxed_local()))
    }

    #[cfg(not(unix))]
    pub fn listen(_: bool) -> io::Result<Self> {
        let interrupt = async |()| tokio::signal::ctrl_c().await.ok().map(|()| (Signal::Stop, ()));
        Ok(Self(stream::unfold((), interrupt).boxed_local()))
    }

    pub async fn next(&mut self) -> Signal {
        self.0.next().await.unwrap_or(Signal::Stop)
    }
}
