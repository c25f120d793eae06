//! The leases of one load, and the versions that held before it began.

use std::sync::Arc;

use seawall_remote::{Fault, Request};
use tokio::time::{Instant, sleep_until};

use super::coherence::Moment;
use super::format::names::{Address, STRIPES};
use super::format::record::{Head, Id};
use super::lease::{LEASE, Lease, RENEWAL};
use super::space::{Space, moved};
use super::versions::{Requests, Versions};

pub(crate) struct Claims {
    pub(super) space: Arc<Space>,
    /// One for each key that is led, in order.
    pub(super) list: Vec<Claim>,
    pub(super) versions: Versions,
    pub(super) began: Moment,
    /// Whether the guards are among `versions`, for a loader that can add tags.
    guarded: bool,
}

pub(super) struct Claim {
    pub address: Address,
    pub lease: Option<Lease>,
    /// Whether the last write of the lease was applied, or why there is no lease.
    pub outcome: Result<bool, Fault>,
    /// Whether the value under the lease can be served meanwhile.
    pub is_refresh: bool,
}

impl Claim {
    pub fn new(address: &Address, outcome: Result<bool, Fault>) -> Self {
        Self { address: address.clone(), lease: None, outcome, is_refresh: false }
    }

    /// The lease, unless it is known to be over.
    pub fn held(&mut self) -> Option<&mut Lease> {
        self.lease.as_mut().filter(|lease| !lease.is_over)
    }

    /// Releases the lease, and goes on without the remote tier.
    pub fn give_up(&mut self, fault: Fault) {
        (self.lease, self.outcome) = (None, Err(fault));
    }

    /// Releases the lease in the background if that is still to do, so that `end` passes it over.
    pub fn retire(&mut self) {
        self.lease.take_if(|lease| !lease.is_over);
    }

    /// Takes in the reply to the write that took the lease.
    pub fn note_taken(&mut self, taken: Result<bool, Fault>) {
        if let (Some(lease), Err(Fault::Refused(_))) = (&mut self.lease, &taken) {
            lease.is_over = true;
        }
        match taken {
            Ok(taken) => self.outcome = Ok(taken),
            Err(fault) => self.give_up(fault),
        }
    }
}

impl Claims {
    pub(super) fn new(
        space: &Arc<Space>,
        versions: Versions,
        began: Moment,
        guarded: bool,
    ) -> Self {
        Self { space: space.clone(), list: Vec::new(), versions, began, guarded }
    }

    /// How long a version must last for an entry that is kept for `life`, and for its lease.
    pub(super) fn needed(life: u64) -> u64 {
        life.saturating_add(2 * LEASE)
    }

    /// Whether the load at `at` can leave the origin alone if the bulkhead is full.
    pub fn is_refresh(&self, at: usize) -> bool {
        self.list[at].is_refresh
    }

    /// Creates those of `needs` that are missing.
    pub(super) async fn create(&mut self, needs: Versions) {
        self.versions.create(&self.space.remote, needs, Self::needed(self.space.usual_life)).await;
    }

    /// Reads, beside whatever is on its way, the versions that are wanted and the guards, then
    /// creates those of the guards and of `needs` that are missing.
    pub(super) async fn read_versions(&mut self, mut needs: Versions) {
        let remote = &self.space.remote;
        for guard in remote.names.guards.iter().filter(|_| self.guarded) {
            needs.want(guard);
        }
        self.versions.want_all(&needs);
        self.versions.fetch(remote, Requests::new()).await;
        self.create(needs).await;
        self.versions.prolong(&self.space.remote, Self::needed(self.space.usual_life));
    }

    /// A head for `address` with the versions from before the load.
    pub(super) fn head<'t>(
        &self,
        address: &Address,
        tags: impl IntoIterator<Item = &'t str>,
        declared: bool,
    ) -> Result<Head, Fault> {
        let versioned = |tag: &str| Ok((tag.to_owned(), self.version(tag)?.ok_or_else(moved)?));
        Ok(Head {
            whole_key: address.whole.clone(),
            clear: Some(self.space.clear_version(&address.key, &self.versions)?),
            tags: tags.into_iter().map(versioned).collect::<Result<_, Fault>>()?,
            declared,
            ..Head::default()
        })
    }

    pub(super) fn version(&self, tag: &str) -> Result<Option<Id>, Fault> {
        self.versions.of_tag(&self.space.remote.names, tag)
    }

    /// Creates the versions of tags that were learnt during the load, and returns the stripes in
    /// which one may have been invalidated meanwhile.
    ///
    /// An invalidation deletes the guard and then the tag, and this reads the tag and then the
    /// guard. So either the tag's delete is still to come, or the guard is seen to have moved.
    pub(super) async fn learn(&mut self, late: Versions) -> [bool; STRIPES] {
        self.create(late).await;
        if !self.guarded {
            return [false; STRIPES];
        }
        let (remote, mut now) = (&self.space.remote, Versions::default());
        remote.names.guards.iter().for_each(|guard| now.want(guard));
        now.fetch(remote, Requests::new()).await;
        remote.names.guards.each_ref().map(|guard| match (self.versions.id(guard), now.id(guard)) {
            (Ok(Some(before)), Ok(Some(after))) => before != after,
            _ => true,
        })
    }

    /// Renews the leases until `until`, or until it is dropped.
    pub async fn renew(&mut self, until: Option<Instant>) {
        loop {
            sleep_until(Instant::now() + RENEWAL).await;
            if until.is_some_and(|until| Instant::now() > until) {
                return;
            }
            let remote = &self.space.remote;
            self.versions.prolong(remote, Self::needed(self.space.usual_life));
            let held = self.list.iter_mut().filter_map(Claim::held);
            let requests: Vec<_> =
                held.map(|lease| lease.take(lease.token.stands(), None)).collect();
            let mut replies = remote.client.send(requests).replies().await.into_iter();
            for claim in &mut self.list {
                if let Some(lease) = claim.held()
                    && replies.next().is_some_and(|reply| lease.note(&reply) == Ok(false))
                {
                    claim.outcome = Ok(false);
                }
            }
        }
    }

    /// Ends the leases that are held, leaving their heads and payloads. An outcome is then true if
    /// the record was written, and any value in it was valid at the time returned or later.
    pub(super) async fn end(&mut self) -> u64 {
        let (space, mut versions) = (&*self.space, Versions::default());
        let checked = space.remote.coherence.clock.now();
        let (mut requests, mut tokens) = (Vec::<Request>::new(), Vec::new());
        for lease in self.list.iter_mut().filter_map(Claim::held) {
            let (request, token) = lease.end();
            requests.push(request);
            tokens.push(token);
            if lease.head.body.is_some() {
                space.want_versions(&lease.head, &mut versions);
            }
        }
        let writes = space.remote.client.send(requests);
        versions.fetch(&space.remote, Requests::new()).await;
        let mut replies = writes.replies().await.into_iter().zip(tokens);

        for claim in &mut self.list {
            let Some(lease) = claim.held() else { continue };
            let Some((reply, token)) = replies.next() else { break };
            claim.outcome = lease.note(&reply).and_then(|applied| {
                lease.is_over = true;
                if !applied || lease.head.body.is_none() {
                    return Ok(applied);
                }
                let holds = space.holds(&lease.head, &versions)?;
                // No reader would take it, but `purge_tag` may have passed this key already.
                if !holds {
                    lease.drop_value();
                    (lease.token, lease.is_over) = (token, false);
                }
                Ok(holds)
            });
        }
        checked
    }
}
