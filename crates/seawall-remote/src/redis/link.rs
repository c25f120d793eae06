//! One socket to a Redis server, logged in.

use std::sync::Arc;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, Pipeline, ProtocolVersion, PushInfo, PushKind,
    RedisConnectionInfo, RedisError, Value,
};

use super::errors;
use crate::dial::{Address, Dialer, Meter};
use crate::fault::Fault;
use crate::store::Listener;
use crate::task::Task;
use crate::url::Credentials;

pub(super) struct Link {
    pub address: Address,
    pub meter: Arc<Meter>,
    connection: MultiplexedConnection,
    _driver: Task,
}

impl Link {
    /// Without a listener this sends nothing but `AUTH`, which is all that a proxy takes.
    pub async fn open(
        dialer: &Dialer,
        address: &Address,
        credentials: Option<&Credentials>,
        listener: Option<Listener>,
    ) -> Result<Self, Fault> {
        let mut info = RedisConnectionInfo::default().set_skip_set_lib_name();
        let mut config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let says_hello = listener.is_some();
        if let Some(listener) = listener {
            info = info.set_protocol(ProtocolVersion::RESP3);
            if let Some(Credentials { user, password }) = credentials {
                info = info.set_username(user.as_deref().unwrap_or("default"));
                info = info.set_password(password);
            }
            // redis-rs calls this as it decodes, so a notice is heard before any reply behind it.
            config = config.set_push_sender(move |push: PushInfo| {
                if let (PushKind::Message, [_, Value::BulkString(notice)]) =
                    (push.kind, &push.data[..])
                {
                    listener(notice);
                }
                Ok::<(), ()>(())
            });
        }

        let stream = dialer.dial(address).await?;
        let meter = stream.meter();
        let (connection, driver) = MultiplexedConnection::new_with_config(&info, stream, config)
            .await
            .map_err(|error| hello_failed(address, &meter, &error))?;
        let link =
            Self { address: address.clone(), meter, connection, _driver: Task::spawn(driver) };
        if let Some(credentials) = credentials.filter(|_| !says_hello) {
            link.log_in(credentials).await??;
        }
        Ok(link)
    }

    /// The outer error says that the server hung up.
    pub async fn log_in(&self, credentials: &Credentials) -> Result<Result<(), Fault>, Fault> {
        let user = credentials.user.as_deref().filter(|user| *user != "default");
        Ok(match self.send(redis::cmd("AUTH").arg(user).arg(&credentials.password)).await? {
            Value::ServerError(error) => {
                Err(errors::login(&self.address, error.code(), error.details().unwrap_or("")))
            }
            _ => Ok(()),
        })
    }

    /// A full Redis 8 refuses this, though it would take a connection with no listener.
    pub async fn subscribe(&self, channel: &str) -> Result<(), Fault> {
        // As a plain command, since one channel gets one reply, and an error then keeps its code.
        self.ask(redis::cmd("SUBSCRIBE").arg(channel)).await.map(drop)
    }

    /// The server's errors are values. An `Err` says that the link is broken.
    pub async fn send(&self, command: &Cmd) -> Result<Value, Fault> {
        let sent = self.connection.clone().send_packed_command(command).await;
        sent.map_err(|error| self.meter.lost(&self.address, error))
    }

    /// Like `send`, with a value for each command.
    pub async fn send_all(&self, commands: &Pipeline) -> Result<Vec<Value>, Fault> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        let sent = self.connection.clone().send_packed_commands(commands, 0, commands.len()).await;
        sent.map_err(|error| self.meter.lost(&self.address, error))
    }

    /// Like `send`, but the server's errors are faults too.
    pub async fn ask(&self, command: &Cmd) -> Result<Value, Fault> {
        self.accept(self.send(command).await?)
    }

    pub fn accept(&self, value: Value) -> Result<Value, Fault> {
        match value {
            Value::ServerError(error) => Err(errors::fault(&self.address, &error)),
            value => Ok(value),
        }
    }

    pub fn text(&self, value: Value) -> Result<String, Fault> {
        match self.accept(value)? {
            Value::BulkString(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            Value::VerbatimString { text, .. } => Ok(text),
            _ => Err(self.surprise()),
        }
    }

    pub fn surprise(&self) -> Fault {
        Fault::unavailable(format!("{} gave an answer that Redis would not give", self.address))
    }
}

fn hello_failed(address: &Address, meter: &Meter, error: &RedisError) -> Fault {
    match (error.code(), error.kind()) {
        (Some(code), _) => errors::login(address, code, error.detail().unwrap_or("")),
        (_, ErrorKind::AuthenticationFailed) => errors::login(address, "WRONGPASS", ""),
        (_, ErrorKind::RESP3NotSupported) => errors::too_old(address),
        _ => meter.lost(address, error),
    }
}
