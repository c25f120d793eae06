//! Asks the sentinels which node is the primary.

use redis::Value;

use super::link::Link;
use super::scout::{Question, Scout};
use super::settings::Settings;
use crate::dial::Address;
use crate::fault::Fault;
use crate::url::Credentials;

pub(super) struct Sentinel {
    pub master: String,
    /// The sentinels' own, not the primary's.
    pub credentials: Option<Credentials>,
}

impl Sentinel {
    pub async fn primary(&self, settings: &Settings, scout: &Scout) -> Result<Address, Fault> {
        let mut commands = redis::pipe();
        commands.cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&self.master);
        let question = Question {
            servers: &settings.seeds,
            dialer: &settings.dialer,
            credentials: self.credentials.as_ref(),
            commands: &commands,
            read,
        };
        scout.ask(question).await.map_err(|fault| match fault {
            Fault::Config(cause) if cause.contains("password") => Fault::config(format!(
                "{cause}; a sentinel's go in the options sentinel_username and sentinel_password"
            )),
            fault => fault,
        })
    }
}

fn read(link: &Link, mut answers: Vec<Value>) -> Result<Address, Fault> {
    let answer = link.accept(answers.pop().ok_or_else(|| link.surprise())?)?;
    match redis::from_redis_value(answer).map_err(|_| link.surprise())? {
        Some((host, port)) => Ok(Address::Tcp { host, port }),
        None => Err(Fault::config(format!(
            "the sentinel {} knows no master of the name in the URL: use one that SENTINEL \
             MASTERS lists",
            link.address
        ))),
    }
}
