//! The sources that are watched together.

use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::facade;
use crate::report::Report;

/// Something that has metrics.
pub trait Source: Send + Sync {
    /// Puts its present values in `report`. It must not block.
    fn report(&self, report: &mut Report);
}

/// The metrics of an instance or a proxy. Clones are cheap, and keep neither alive.
#[derive(Clone, Default)]
pub struct Monitor(pub(crate) Arc<Inner>);

#[derive(Default)]
pub(crate) struct Inner {
    sources: Mutex<Vec<Weak<dyn Source>>>,
    /// What the facade was last told.
    published: Mutex<Report>,
    /// Routers share one, or they would take each other's samples.
    #[cfg(feature = "dashboard")]
    pub board: Mutex<Weak<Mutex<crate::web::Board>>>,
}

impl Monitor {
    /// Includes `source` for as long as it lives.
    pub fn watch(&self, source: Weak<dyn Source>) {
        let mut sources = self.0.sources.lock();
        sources.retain(|source| source.strong_count() > 0);
        sources.push(source);
    }

    /// Every metric as it is now.
    pub fn report(&self) -> Report {
        self.fill(Report::default())
    }

    pub(crate) fn fill(&self, mut report: Report) -> Report {
        let sources = self.0.sources.lock().clone();
        sources.iter().filter_map(Weak::upgrade).for_each(|source| source.report(&mut report));
        report
    }

    /// Brings the [`metrics`] facade up to date. An instance and a proxy do so by themselves, about
    /// twice a second.
    pub fn publish(&self) {
        let mut published = self.0.published.lock();
        let report = self.report();
        facade::publish(&report, &published);
        *published = report;
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}
