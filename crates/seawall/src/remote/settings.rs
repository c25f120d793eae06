//! An instance's settings for its remote tier.

use std::time::Duration;

use seawall_remote::DEADLINE;

use crate::error::Error;

const NAMESPACE: &str = "seawall";
const LONGEST_NAMESPACE: usize = 48;
const LONGEST_DEADLINE: Duration = Duration::from_secs(60);
const BOUND: Duration = Duration::from_secs(1);
const SHORTEST_BOUND: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(crate) struct Settings {
    pub namespace: String,
    pub deadline: Duration,
    pub bound: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { namespace: NAMESPACE.into(), deadline: DEADLINE, bound: BOUND }
    }
}

impl Settings {
    pub fn check(&self) -> Result<(), Error> {
        let Self { namespace, deadline, bound } = self;
        let faults = [
            (
                !(1..=LONGEST_NAMESPACE).contains(&namespace.len()),
                "a namespace takes 1 to 48 bytes",
            ),
            (
                deadline.is_zero() || *deadline > LONGEST_DEADLINE,
                "`deadline` must be over zero, and at most 60 s",
            ),
            (
                *bound < SHORTEST_BOUND,
                "`coherence_bound` must be 10 ms or more; for none, use `remote_only`",
            ),
        ];
        let fault = faults.iter().find(|(applies, _)| *applies);
        fault.map_or(Ok(()), |(_, fault)| Err(Error::Config((*fault).into())))
    }
}
