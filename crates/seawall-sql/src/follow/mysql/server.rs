//! A connection to MySQL or MariaDB, and what can be asked there.

use mysql_async::prelude::Queryable;
use mysql_async::{
    BinlogStream, BinlogStreamRequest, Conn, DriverError, Error, OptsBuilder, Row, SslOpts, Value,
};
use percent_encoding::percent_decode_str;

use super::gtid::Gtids;
use crate::catalog::facts::Fact;
use crate::follow::FollowError;
use crate::follow::error::database;
use crate::follow::log::{Followed, LONG_PATIENCE, promptly, within};
use crate::follow::setup::Setup;

pub struct Server {
    connection: Conn,
    pub is_mariadb: bool,
    /// Differs between the servers of a set.
    pub id: String,
}

/// A file's number and an offset in it.
pub type Offset = (u64, u64);

/// What readers can see.
#[derive(Clone)]
pub enum Visible {
    /// MySQL adds a transaction to `@@gtid_executed` once its engine has committed.
    Executed(Gtids),
    /// MariaDB's GTIDs run ahead of that, but the place for a consistent snapshot does not.
    Before(Offset),
}

pub fn file_number(name: &[u8]) -> Option<u64> {
    str::from_utf8(name.rsplit(|byte| *byte == b'.').next()?).ok()?.parse().ok()
}

fn tls(setup: &Setup) -> Followed<(Option<SslOpts>, bool)> {
    let mode = setup.option(&["ssl-mode", "sslmode"]).unwrap_or("preferred".into());
    let mode = mode.to_lowercase().replace('-', "_");
    let (checks_issuer, checks_name) = match &*mode {
        "disabled" => return Ok((None, false)),
        "preferred" if !cfg!(feature = "tls") => return Ok((None, false)),
        _ if !cfg!(feature = "tls") => {
            return Err(FollowError::Config("`ssl-mode` needs seawall-sql's feature `tls`".into()));
        }
        "preferred" | "required" => (false, false),
        "verify_ca" => (true, false),
        "verify_identity" => (true, true),
        _ => {
            let modes = "disabled, preferred, required, verify_ca or verify_identity";
            return Err(FollowError::Config(format!("the URL's `ssl-mode` takes {modes}")));
        }
    };
    let file = |names| setup.option(names).map(|path| std::path::PathBuf::from(path).into());
    let roots = Vec::from_iter(file(&["ssl-ca", "sslca"]));
    let options = SslOpts::default()
        .with_disable_built_in_roots(!roots.is_empty())
        .with_root_certs(roots)
        .with_danger_accept_invalid_certs(!checks_issuer)
        .with_danger_skip_domain_validation(!checks_name);
    #[cfg(feature = "tls")]
    let options = {
        // The driver takes the process's provider, and panics if the build has two and none is chosen.
        #[allow(deprecated, reason = "it is the one that the remote tier uses")]
        let _unless_one_is = rustls::crypto::ring::default_provider().install_default();
        let identity = file(&["ssl-cert", "sslcert"]).zip(file(&["ssl-key", "sslkey"]));
        options.with_client_identity(
            identity.map(|(chain, key)| mysql_async::ClientIdentity::new(chain, key)),
        )
    };
    Ok((Some(options), mode != "preferred"))
}

impl Server {
    /// The URL is read as sqlx reads it, so that an application's own will do.
    pub async fn connect(setup: &Setup) -> Followed<Self> {
        let (url, decode) =
            (&setup.url, |text| percent_decode_str(text).decode_utf8_lossy().into_owned());
        let (socket, (tls, needs_tls)) = (setup.option(&["socket"]), tls(setup)?);
        let options = OptsBuilder::default()
            .ip_or_hostname(url.host_str().unwrap_or("localhost").trim_matches(['[', ']']))
            .tcp_port(url.port().unwrap_or(3306))
            .user(
                Some(decode(url.username()))
                    .filter(|user| !user.is_empty())
                    .or(Some("root".into())),
            )
            .pass(url.password().map(decode))
            .prefer_socket(false)
            // The log's events ignore the server's own limit.
            .max_allowed_packet(Some(1 << 30))
            .socket(socket.as_ref())
            .init(vec!["SET NAMES utf8mb4"]);
        let connect = async {
            match Conn::new(options.clone().ssl_opts(tls.filter(|_| socket.is_none()))).await {
                Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) if !needs_tls => {
                    Conn::new(options).await
                }
                connected => connected,
            }
        };
        let connection = promptly(connect).await?;
        let mut server = Self { connection, is_mariadb: false, id: String::new() };
        let [version, id] =
            server.row("SELECT VERSION(), CONCAT_WS('/', @@server_id, @@hostname, @@port)").await?;
        (server.is_mariadb, server.id) = (version.contains("MariaDB"), id);
        Ok(server)
    }

    /// Every column as text. It fails with the server's own error, if it has one.
    async fn try_rows(&mut self, sql: &str) -> Result<Vec<Fact>, Error> {
        let text = |value| match value {
            Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            _ => String::new(),
        };
        let rows: Vec<Row> = self.connection.query(sql).await?;
        Ok(rows.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect())
    }

    /// For a query of the catalog, which can be slow.
    pub async fn rows(&mut self, sql: &str) -> Followed<Vec<Fact>> {
        within(LONG_PATIENCE, self.try_rows(sql)).await
    }

    pub async fn row<const N: usize>(&mut self, sql: &str) -> Followed<[String; N]> {
        let row = promptly(self.try_rows(sql)).await?.into_iter().next().unwrap_or_default();
        row.try_into().map_err(|_| database(format_args!("it gave no answer to {sql}")))
    }

    /// The end of the log.
    pub async fn end(&mut self) -> Followed<Gtids> {
        let sql = if self.is_mariadb {
            "SELECT @@global.gtid_binlog_pos"
        } else {
            "SELECT @@global.gtid_executed"
        };
        let [gtids] = self.row(sql).await?;
        gtids.parse().map_err(database)
    }

    /// What MySQL has done and no longer has in its log.
    pub async fn purged(&mut self) -> Followed<Gtids> {
        if self.is_mariadb {
            return Ok(Gtids::default());
        }
        let [gtids] = self.row("SELECT @@global.gtid_purged").await?;
        gtids.parse().map_err(database)
    }

    /// The file, the offset in it, and the databases that are logged alone or not at all.
    pub async fn log_status(&mut self) -> Result<Fact, Error> {
        let is_renamed = !self.is_mariadb && self.connection.server_version() >= (8, 2, 0);
        let rows = self
            .try_rows(if is_renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" })
            .await?;
        Ok(rows.concat())
    }

    pub async fn visible(&mut self) -> Followed<Visible> {
        if !self.is_mariadb {
            return self.end().await.map(Visible::Executed);
        }
        let rows = promptly(self.try_rows("SHOW SESSION STATUS LIKE 'Binlog_snapshot_%'")).await?;
        let values = Vec::from_iter(rows.into_iter().filter_map(|mut row| row.pop()));
        offset(&values).map(Visible::Before)
    }

    /// Turns the connection into the log, from just after `position`.
    pub async fn stream(mut self, position: &Gtids) -> Followed<BinlogStream> {
        // A server drops the older of two readers with one id.
        let mut request = BinlogStreamRequest::new(fastrand::u32(1 << 31..));
        let mut settings =
            String::from("SET @master_heartbeat_period = 250000000, net_write_timeout = 3600");
        if self.is_mariadb {
            settings +=
                &format!(", @mariadb_slave_capability = 4, @slave_connect_state = '{position}'");
        } else {
            request = request.with_gtid().with_gtid_set(position.sids());
        }
        promptly(self.try_rows(&settings)).await?;
        promptly(self.connection.get_binlog_stream(request)).await
    }
}

/// From a row that starts with a file and an offset.
pub fn offset(row: &[String]) -> Followed<Offset> {
    let parse = || file_number(row.first()?.as_bytes()).zip(row.get(1)?.parse().ok());
    parse().ok_or_else(|| database("it did not say where its log ends"))
}

pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
