//! Checks a [`Store`] against the contract.
//!
//! ```no_run
//! # async fn test() -> Result<(), seawall_remote::Fault> {
//! let store = seawall_remote::open("redis://127.0.0.1")?;
//! seawall_remote::conformance::check(&*store).await;
//! # Ok(()) }
//! ```

mod nodes;
mod subject;
mod values;

use std::time::Duration;

use self::subject::Subject;
use crate::store::Store;

/// For one clause.
const PATIENCE: Duration = Duration::from_secs(60);

/// What was seen, if it breaks the clause.
type Verdict<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Runs every clause of the contract that needs no hand on the servers, so not those on restarts.
///
/// The servers must be well, have room for some megabytes, and not be in other use. Keys start
/// with `seawall:conformance:`, and expire or are deleted. A store that keeps time by Tokio's
/// clock, and does no I/O, can be checked with that clock paused.
///
/// # Panics
///
/// With the name of the first clause that the store breaks.
pub async fn check(store: &dyn Store) {
    let subject = clause("every_node_connects", Subject::connect(store)).await;
    macro_rules! clauses {
        ($($module:ident::$name:ident,)*) => {
            $(clause(stringify!($name), Box::pin($module::$name(&subject))).await;)*
        };
    }
    clauses! {
        nodes::layout_is_stable,
        nodes::probe_gives_a_steady_run,
        values::any_bytes_come_back_unchanged,
        values::longest_key_is_kept_whole,
        values::delete_is_done_with_or_without_a_value,
        values::conditional_put_is_done_or_gives_what_was_in_the_way,
        values::one_of_racing_conditional_puts_wins,
        values::batch_is_answered_in_order,
        values::reads_do_not_see_their_batchs_writes,
        values::large_value_is_stored_or_refused,
        values::value_goes_when_its_ttl_ends_and_not_before,
        values::callers_get_their_own_replies_while_others_give_up,
        nodes::notices_of_applied_writes_arrive_in_order_before_a_probe_returns,
        nodes::keys_with_a_prefix_are_listed_or_refused,
        nodes::traffic_grows_with_use,
    }
}

async fn clause<T>(name: &str, run: impl Future<Output = Verdict<T>>) -> T {
    match tokio::time::timeout(PATIENCE, run).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(seen)) => panic!("the store breaks the clause `{name}`: {seen}"),
        Err(_) => panic!("the store breaks the clause `{name}`: no end after {PATIENCE:?}"),
    }
}

#[track_caller]
fn same<T: PartialEq + std::fmt::Debug>(seen: T, due: T) -> Verdict {
    if seen == due {
        return Ok(());
    }
    let (seen, due, at) = (format!("{seen:?}"), format!("{due:?}"), std::panic::Location::caller());
    Err(format!("got {seen:.400} where {due:.400} was due ({at})").into())
}

fn require(holds: bool, otherwise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}
