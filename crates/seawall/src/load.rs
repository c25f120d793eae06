//! One run of a loader, as flights and nested reads see it.

use std::sync::Arc;

use foldhash::HashMap;
use seawall_local::sync::Mutex;
use seawall_local::sync::atomic::AtomicU8;
use seawall_local::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use tokio::sync::{Notify, Semaphore};

use crate::origin::Guard;
use crate::read::Manner;
use crate::tags::{Carried, Inherited, MOST_TAGS, TagSet, Tags, any_void};

tokio::task_local! {
    /// The load whose loader is being polled.
    static CURRENT: Arc<Load>;
}

const QUEUED: u8 = 0;
const ADMITTED: u8 = 1;
const OVERTAKEN: u8 = 2;

pub(crate) struct Load {
    /// The sequence of invalidations before the loader was called.
    pub stamp: u64,
    pub manner: Manner,
    /// The load whose loader made this read.
    parent: Option<Arc<Load>>,
    /// Addresses, only ever compared: counting references would make every load write to them.
    instance: usize,
    origin: usize,
    admission: AtomicU8,
    excused: std::sync::atomic::AtomicBool,
    pub overtaken: Notify,
    /// This load's bulkhead permit, which one nested load at a time may borrow.
    pub loan: Semaphore,
    inheritance: Mutex<Option<Box<Inheritance>>>,
}

/// Tags from nested reads, by address and remote version.
#[derive(Default)]
struct Inheritance {
    tags: HashMap<(usize, u64), Carried>,
    trusted_until: Option<u64>,
    /// Shared lists that are in `tags` already.
    merged: HashMap<usize, Arc<Inherited>>,
    /// The sequence when `tags` were last found free of void ones.
    checked: u64,
}

fn address<T>(of: &T) -> usize {
    std::ptr::from_ref(of).addr()
}

impl Load {
    /// `admitted` says that it already has a permit. With no `origin` it needs none, and lends none.
    pub fn new(
        tags: &Tags,
        origin: Option<&Guard>,
        parent: Option<Arc<Load>>,
        admitted: bool,
        manner: Manner,
    ) -> Arc<Self> {
        Arc::new(Self {
            stamp: tags.sequence(),
            manner,
            parent,
            instance: address(tags),
            origin: origin.map_or(0, address),
            admission: AtomicU8::new(if admitted { ADMITTED } else { QUEUED }),
            excused: false.into(),
            overtaken: Notify::new(),
            loan: Semaphore::new(1),
            inheritance: Mutex::default(),
        })
    }

    #[inline]
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    /// Makes this the current load whenever `loader` is polled.
    pub fn scope<F: Future>(
        self: &Arc<Self>,
        loader: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), loader)
    }

    /// This load and those it is nested in, innermost first.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |load| load.parent.as_deref())
    }

    /// The load that would lend its permit to a load of `origin` nested in this one.
    pub fn lender(&self, origin: &Guard) -> Option<&Self> {
        self.lineage().find(|load| load.origin == address(origin))
    }

    /// How many loads of `origin` a read made by this one would be nested in.
    pub fn depth(&self, origin: &Guard) -> usize {
        self.lineage().filter(|load| load.origin == address(origin)).count()
    }

    /// Ends the wait at the bulkhead. Returns false if the load was overtaken first.
    pub fn admit(&self) -> bool {
        self.leave_queue(ADMITTED)
    }

    pub fn is_admitted(&self) -> bool {
        self.admission.load(Acquire) == ADMITTED
    }

    /// Takes the load's flights away from it, unless it is past the bulkhead.
    pub fn overtake(&self) -> bool {
        let overtaken = self.leave_queue(OVERTAKEN);
        if overtaken {
            self.overtaken.notify_one();
        }
        overtaken
    }

    fn leave_queue(&self, how: u8) -> bool {
        let before = self.admission.compare_exchange(QUEUED, how, AcqRel, Acquire);
        before.err().is_none_or(|already| already == how)
    }

    /// Says that the origin ignores the error which the loader is about to convert to another type.
    pub fn excuse(&self) {
        self.excused.store(true, Relaxed);
    }

    pub fn is_excused(&self) -> bool {
        self.excused.load(Relaxed)
    }

    #[inline]
    pub fn take_inherited(&self) -> Option<Arc<Inherited>> {
        let inheritance = self.inheritance.lock().take().filter(|all| !all.tags.is_empty())?;
        let until = inheritance.trusted_until.unwrap_or(u64::MAX);
        Some(Inherited::new(inheritance.tags.into_values().collect(), until, self.stamp))
    }

    /// Whether a tag that it has inherited so far is known to have been invalidated.
    pub fn inherited_void(&self, sequence: u64) -> bool {
        self.inheritance.lock().as_mut().is_some_and(|all| {
            let void = all.checked < sequence && any_void(all.tags.values());
            all.checked = if void { 0 } else { sequence };
            void
        })
    }

    #[cold]
    fn inherit(&self, instance: &Tags, set: &TagSet, until: u64) {
        let heir = self.lineage().find(|load| load.instance == address(instance));
        let Some(mut inheritance) = heir.map(|heir| heir.inheritance.lock()) else { return };
        let Inheritance { tags, merged, trusted_until, .. } =
            &mut **inheritance.get_or_insert_default();
        *trusted_until = Some(trusted_until.map_or(until, |earlier| earlier.min(until)));
        let is_new = |list: &&Arc<_>| merged.insert(address(&***list), Arc::clone(list)).is_none();
        let list = set.inherited.as_ref().filter(is_new).map_or(&[][..], |list| &list.tags);
        for carried in set.own.iter().chain(list) {
            // One over the limit is enough for the load to be refused.
            if tags.len() <= MOST_TAGS {
                tags.entry((address(&*carried.tag), carried.version))
                    .or_insert_with(|| carried.clone());
            }
        }
    }
}

/// Passes the tags of something that was just read to the load that read it, if any did. `until`
/// says how long it is trusted.
#[inline]
pub(crate) fn bequeath(instance: &Tags, set: Option<&TagSet>, until: impl FnOnce() -> u64) {
    if let Some(set) = set {
        bequeath_to_current(instance, set, until);
    }
}

#[inline(never)]
fn bequeath_to_current(instance: &Tags, set: &TagSet, until: impl FnOnce() -> u64) {
    let _ = CURRENT.try_with(|load| load.inherit(instance, set, until()));
}
