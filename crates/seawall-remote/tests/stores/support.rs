//! Short ways to connect and to ask.

use std::fmt::Debug;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use seawall_remote::{Condition, Connection, Fault, Listener, Put, Reply, Request, open};

pub const DONE: Result<Reply, Fault> = Ok(Reply::Done);
pub const MISSING: Result<Reply, Fault> = Ok(Reply::Found(None));

pub fn found(value: &str) -> Result<Reply, Fault> {
    Ok(Reply::Found(Some(value.to_owned().into())))
}

pub fn get(key: &str) -> Request {
    Request::get(key.into())
}

pub fn set(key: &str, value: &str) -> Request {
    put_if(Condition::Always, key, value)
}

/// Its notice is its key.
pub fn put_if(only_if: Condition, key: &str, value: &str) -> Request {
    let (value, notice) = (value.to_owned().into(), Some(key.to_owned().into()));
    Request::put(key.into(), Put { value, ttl: None, only_if, notice })
}

/// On condition that the key is empty, and with no notice, as a lease is.
pub fn create(key: &str, value: &str) -> Request {
    let value = value.to_owned().into();
    Request::put(key.into(), Put { value, ttl: None, only_if: Condition::Missing, notice: None })
}

pub fn starts_with(start: &'static str) -> Condition {
    Condition::StartsWith(start.into())
}

pub fn delete(key: &str) -> Request {
    Request::delete(key.into(), Some(key.to_owned().into()))
}

/// The notices heard so far.
pub type Heard = Arc<Mutex<Vec<Bytes>>>;

pub fn listener() -> (Listener, Heard) {
    let heard = Heard::default();
    let log = Arc::clone(&heard);
    (Arc::new(move |notice| log.lock().push(Bytes::copy_from_slice(notice))), heard)
}

/// Connects to the first node as the client would, with a listener if there is a channel.
pub async fn try_connect(url: &str) -> Result<(Arc<dyn Connection>, Heard), Fault> {
    let store = open(url)?;
    let layout = store.layout().await?;
    let (listener, heard) = listener();
    Ok((store.connect(&layout.nodes[0], layout.channel.then_some(listener)).await?, heard))
}

pub async fn connect(url: &str) -> Arc<dyn Connection> {
    try_connect(url).await.unwrap().0
}

pub async fn ask(connection: &Arc<dyn Connection>, request: Request) -> Result<Reply, Fault> {
    connection.send(&[request]).await.unwrap().remove(0)
}

/// Every password in these tests is made of `hunter` and `xyzzy`.
#[track_caller]
pub fn assert_config(fault: Option<Fault>, says: &str) {
    let text = format!("{fault:?}");
    assert!(matches!(fault, Some(Fault::Config(_))) && text.contains(says), "{says}: {text}");
    assert!(!text.contains("hunter") && !text.contains("xyzzy"), "{text}");
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T, Fault>, says: &str) {
    assert!(matches!(&result, Err(Fault::Refused(cause)) if cause.contains(says)), "{result:?}");
}

#[track_caller]
pub fn assert_unavailable<T>(result: Result<T, Fault>) {
    let fault = result.err();
    assert!(matches!(fault, Some(Fault::Unavailable(_))), "{fault:?}");
}

/// Lets the connection's task run meanwhile.
pub async fn eventually(what: &str, mut done: impl FnMut() -> bool) {
    for _ in 0..1000 {
        if done() {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    panic!("waited in vain until {what}");
}
