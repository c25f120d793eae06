//! The dashboard and the Prometheus endpoint, over HTTP.

mod board;
mod hot_keys;
mod prometheus;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::time::{MissedTickBehavior, interval};

pub(crate) use self::board::Board;
use crate::metric::Metric;
use crate::monitor::Monitor;
use crate::report::{Details, Report};

const TICK: Duration = Duration::from_secs(1);

const PAGE: &str = concat!(
    include_str!("page.html"),
    "<style>\n",
    include_str!("page.css"),
    "</style>\n<script type=\"module\">\n",
    include_str!("draw.js"),
    include_str!("page.js"),
    "</script>\n",
);

/// The page loads nothing, and the browser refuses any attempt to turn a key into markup.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; \
    connect-src 'self'; img-src data:; require-trusted-types-for 'script'";

#[derive(Clone)]
struct Site {
    monitor: Monitor,
    board: Arc<Mutex<Board>>,
}

/// The page asks its own address for data, so it works wherever it is mounted.
#[derive(Deserialize)]
struct Asked {
    after: Option<u64>,
}

impl Monitor {
    /// The dashboard at `/`, and Prometheus's text at `/metrics`. Both only read. The dashboard shows
    /// keys, so put it behind the application's own check of who is asking.
    ///
    /// For as long as the router lives, keys are sampled and the last ten minutes are kept.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn router<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        let site = Site { monitor: self.clone(), board: self.board() };
        Router::new().route("/", get(page)).route("/metrics", get(metrics)).with_state(site)
    }

    /// Serves the [router](Self::router) alone, and never returns unless that fails. On loopback it
    /// answers only requests for `localhost` or an address.
    pub fn serve(&self, listener: TcpListener) -> impl Future<Output = io::Result<()>> + use<> {
        let mut router = self.router();
        async {
            if listener.local_addr()?.ip().is_loopback() {
                router = router.layer(from_fn(refuse_other_sites));
            }
            axum::serve(listener, router).await
        }
    }

    fn board(&self) -> Arc<Mutex<Board>> {
        let mut known = self.0.board.lock();
        known.upgrade().unwrap_or_else(|| {
            let board = Arc::new(Mutex::new(Board::new(self.look(true))));
            *known = Arc::downgrade(&board);
            let (monitor, weak) = (self.clone(), known.clone());
            tokio::spawn(async move {
                let mut ticks = interval(TICK);
                ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
                ticks.reset();
                while let (_, Some(board)) = (ticks.tick().await, weak.upgrade()) {
                    let report = monitor.look(true);
                    board.lock().add(report);
                }
            });
            board
        })
    }

    fn look(&self, in_detail: bool) -> Report {
        let details = in_detail.then(Details::default);
        let mut report = self.fill(Report { details, ..Report::default() });
        if let Some(memory) = memory_stats::memory_stats() {
            report.put(Metric::Resident, &[], memory.physical_mem as f64);
        }
        report
    }
}

async fn page(State(site): State<Site>, Query(asked): Query<Asked>) -> Response {
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    match asked.after {
        Some(after) => (headers, Json(site.board.lock().view(after))).into_response(),
        None => (headers, Html(PAGE)).into_response(),
    }
}

async fn metrics(State(site): State<Site>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, prometheus::CONTENT_TYPE)], prometheus::text(site.monitor.look(false)))
}

/// Any web site can point a name of its own at loopback, and then read the keys through a visitor.
async fn refuse_other_sites(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).map(|host| Authority::try_from(host.as_bytes()));
    let is_own = |host: &str| {
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    match host.is_none_or(|host| host.is_ok_and(|host| is_own(host.host()))) {
        true => next.run(request).await,
        false => {
            let cause =
                "this dashboard listens on loopback; ask for it as localhost or by its address\n";
            (StatusCode::MISDIRECTED_REQUEST, cause).into_response()
        }
    }
}
