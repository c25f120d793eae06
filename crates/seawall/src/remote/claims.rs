//! The leases of one load, and the versions that held before it began.

use std::sync::Arc;

use seawall_remote::{Coverage, Fault, Reply};
use tokio::time::{Instant, sleep};

use super::claim::{Claim, Hold};
use super::coherence::Moment;
use super::format::names::{Address, Names, STRIPES};
use super::format::record::{Head, Id, Token};
use super::lease::{LEASE, RENEWAL};
use super::space::{Space, moved};
use super::versions::Versions;

pub(crate) struct Claims {
    pub(super) space: Arc<Space>,
    /// One for each key that is led, in order.
    pub(super) list: Vec<Claim>,
    pub(super) versions: Versions,
    pub(super) began: Moment,
    /// Of the writes that end the leases.
    pub(super) coverage: Coverage,
    /// Whether the guards are among `versions`, for a loader that can add tags.
    guarded: bool,
}

impl Claims {
    pub(super) fn new(
        space: &Arc<Space>,
        versions: Versions,
        began: Moment,
        guarded: bool,
    ) -> Self {
        let coverage = space.remote.router.coverage();
        Self { space: space.clone(), list: Vec::new(), versions, began, coverage, guarded }
    }

    /// How long a version must last for an entry that is kept for `life`, and for its lease.
    pub(super) fn needed(life: u64) -> u64 {
        life.saturating_add(2 * LEASE)
    }

    /// Whether the load at `at` can leave the origin alone if the bulkhead is full.
    pub fn is_refresh(&self, at: usize) -> bool {
        self.list[at].is_refresh
    }

    /// Creates those of `needs` that are missing. Returns whether that worked.
    pub(super) async fn create(&mut self, needs: Versions) -> bool {
        self.versions.create(&self.space.remote, needs, Self::needed(self.space.usual_life)).await
    }

    /// Reads, beside whatever is on its way, the versions that are wanted and the guards, then
    /// creates those of the guards and of `needs` that are missing.
    pub(super) async fn read_versions(&mut self, mut needs: Versions) {
        let remote = &self.space.remote;
        for guard in remote.names.guards.iter().filter(|_| self.guarded) {
            needs.want(guard);
        }
        self.versions.want_all(&needs);
        self.versions.fetch(remote, Vec::new()).await;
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

    /// Creates the versions of tags that were learnt during the load, and says of their stripes in
    /// which one may have been invalidated meanwhile. Without the guards, that is all of them.
    ///
    /// An invalidation deletes the guard and then the tag, and this reads the tag and then the
    /// guard. So either the tag's delete is still to come, or the guard is seen to have moved.
    pub(super) async fn learn(&mut self, tags: &[&str]) -> [bool; STRIPES] {
        let (space, mut late, mut now) =
            (self.space.clone(), Versions::default(), Versions::default());
        let names = &space.remote.names;
        for tag in tags {
            late.want_tag(names, tag);
            now.want(&names.guards[Names::stripe(tag)]);
        }
        if !(self.create(late).await && self.guarded) {
            return [true; STRIPES];
        }
        now.fetch(&space.remote, Vec::new()).await;
        names.guards.each_ref().map(|guard| match (self.versions.id(guard), now.id(guard)) {
            (Ok(Some(before)), Ok(Some(after))) => before != after,
            _ => true,
        })
    }

    pub fn has_leases(&self) -> bool {
        self.list.iter().any(|claim| matches!(claim.hold, Hold::Leased(_)))
    }

    /// Whether every value's record was written under its lease.
    pub fn all_stored(&self) -> bool {
        self.list.iter().all(|claim| claim.stored().is_some())
    }

    /// Renews the leases until `until`, or until it is dropped.
    pub async fn renew(&mut self, until: Option<Instant>) {
        let Self { space, list, versions, .. } = self;
        loop {
            sleep(RENEWAL).await;
            if until.is_some_and(|until| Instant::now() > until) {
                return;
            }
            versions.prolong(&space.remote, Self::needed(space.usual_life));
            let (mut requests, mut renewed) = (Vec::new(), Vec::new());
            for claim in list.iter_mut() {
                if let Some(lease) = claim.lease().filter(|lease| !lease.is_shared()) {
                    requests.push(lease.take(space, lease.token.stands(), None));
                    renewed.push(claim);
                }
            }
            for (reply, claim) in space.remote.router.send(requests).await.into_iter().zip(renewed)
            {
                // In an active cache its fill may yet count, and finds that out for itself.
                if matches!(reply, Ok(Reply::Found(_))) && !space.is_active {
                    claim.forget_lease(Hold::Lost);
                }
            }
        }
    }

    /// Ends the leases, leaving their records. Returns a time at which, or later, those that are
    /// stored were valid, and the versions that showed it.
    pub(super) async fn end(&mut self) -> (u64, Versions) {
        let (checked, mut versions) =
            (self.space.remote.coherence.clock.now(), Versions::default());
        // A second time for the values that a server would not take.
        while self.has_leases() {
            let (space, mut longest) = (&*self.space, 0);
            let (mut requests, mut tokens) = (Vec::new(), Vec::new());
            for lease in self.list.iter_mut().filter_map(Claim::lease) {
                let (request, token) = lease.end(space);
                requests.push(request);
                tokens.push(token);
                if let Some(body) = lease.record.head.body {
                    space.want_versions(&lease.record.head, &mut versions);
                    longest = body.kept.max(longest);
                }
            }
            let writes = space.remote.router.send_to_all(requests, &self.coverage);
            versions.fetch(&space.remote, Vec::new()).await;
            versions.prolong(&space.remote, Self::needed(longest));
            let replies = writes.await.into_iter().zip(tokens);
            for ((reply, token), claim) in replies.zip(leased(&mut self.list)) {
                note_ended(space, claim, reply, token, &versions);
            }
        }
        (checked, versions)
    }
}

fn leased(list: &mut [Claim]) -> impl Iterator<Item = &mut Claim> {
    list.iter_mut().filter(|claim| matches!(claim.hold, Hold::Leased(_)))
}

fn note_ended(
    space: &Space,
    claim: &mut Claim,
    reply: Result<Reply, Fault>,
    token: Token,
    versions: &Versions,
) {
    let Some(lease) = claim.lease() else { return };
    let head = &lease.record.head;
    let holds = if head.body.is_some() { space.holds(head, versions) } else { Ok(true) };
    match (reply, holds) {
        (Ok(Reply::Done), Ok(true)) => {
            claim.hold = claim.forget_lease(Hold::Lost).map_or(Hold::Lost, Hold::Stored);
        }
        // No reader would take it, but `purge_tag` may have passed this key already.
        (Ok(Reply::Done), Ok(false)) => {
            lease.token = token;
            lease.record.drop_value();
            claim.hold = Hold::Lost;
        }
        (Ok(Reply::Done), Err(fault)) => _ = claim.forget_lease(Hold::Failed(fault)),
        (Ok(Reply::Found(Some(found))), _) if space.is_active && lease.outlive_change(&found) => {}
        (Ok(Reply::Found(_)), _) => _ = claim.forget_lease(Hold::Lost),
        (Err(fault @ Fault::Refused(_)), _) if lease.withhold() => claim.withheld = Some(fault),
        (Err(fault), _) => claim.hold = Hold::Failed(fault),
    }
}
