//! Where one key of a load stands with the remote tier.

use seawall_remote::{Fault, Reply};

use super::format::names::Address;
use super::format::record::Body;
use super::lease::{Lease, Record};

pub(super) struct Claim {
    pub address: Address,
    pub hold: Hold,
    /// Whether the value under the lease can be served meanwhile.
    pub is_refresh: bool,
    /// Why the record lacks its value, if it does.
    pub withheld: Option<Fault>,
}

/// Replacing a lease by anything else releases it in the background.
pub(super) enum Hold {
    Leased(Lease),
    /// The lease has ended, leaving this record, which was valid afterwards.
    Stored(Record),
    /// An invalidation or another writer came first.
    Lost,
    /// The load goes on without the remote tier.
    Failed(Fault),
}

impl Claim {
    pub fn new(address: &Address, hold: Hold) -> Self {
        Self { address: address.clone(), hold, is_refresh: false, withheld: None }
    }

    pub fn lease(&mut self) -> Option<&mut Lease> {
        if let Hold::Leased(lease) = &mut self.hold { Some(lease) } else { None }
    }

    /// Gives up a lease that needs no release, and returns its record.
    pub fn forget_lease(&mut self, now: Hold) -> Option<Record> {
        match std::mem::replace(&mut self.hold, now) {
            Hold::Leased(lease) => Some(lease.forget()),
            _ => None,
        }
    }

    /// Takes in the reply to the write that took the lease.
    pub fn note_taken(&mut self, reply: &Result<Reply, Fault>) {
        match reply {
            Ok(Reply::Done) => {}
            Ok(Reply::Found(_)) => _ = self.forget_lease(Hold::Lost),
            Err(fault @ Fault::Refused(_)) => _ = self.forget_lease(Hold::Failed(fault.clone())),
            // The node may yet take it.
            Err(fault) => self.hold = Hold::Failed(fault.clone()),
        }
    }

    pub fn stored(&self) -> Option<Body> {
        if let Hold::Stored(record) = &self.hold { record.head.body } else { None }
    }

    /// Why the remote tier lacks the value, unless that is because an invalidation came first.
    pub fn fault(&self) -> Option<&Fault> {
        if let Hold::Failed(fault) = &self.hold { Some(fault) } else { self.withheld.as_ref() }
    }
}
