//! An ordinary connection to PostgreSQL, and what can be asked there.

use pgwire_replication::{Lsn, ReplicationConfig, SslMode, TlsConfig};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection, Postgres};

use super::position::Snapshot;
use crate::catalog::facts::Fact;
use crate::db::backend::Driver;
use crate::follow::FollowError;
use crate::follow::error::database;
use crate::follow::log::{Followed, LONG_PATIENCE, promptly, within};
use crate::follow::setup::Setup;

/// The follower's `application_name`.
pub const NAME: &str = "seawall";

const OPTIONS: &str = "application_name host hostaddr options password port ssl-ca ssl-cert ssl-key ssl-mode \
                       ssl-root-cert sslcert sslkey sslmode sslrootcert statement-cache-capacity user";

pub struct Server {
    pub connection: PgConnection,
    options: PgConnectOptions,
}

impl Server {
    pub async fn connect(setup: &Setup) -> Followed<Self> {
        // sqlx would log any other with its value, which may be a password.
        let is_known = |name: &str| {
            OPTIONS.split(' ').any(|known| known == name) || name.starts_with("options[")
        };
        if !setup.url.query_pairs().all(|(name, _)| is_known(&name)) {
            return Err(FollowError::Config(format!(
                "the URL has an option other than {}",
                OPTIONS.replace(' ', ", ")
            )));
        }
        let options = PgConnectOptions::from_url(&setup.url)
            .map_err(|cause| FollowError::Config(format!("the URL cannot be used: {cause}")))?;
        let options = options.application_name(NAME).disable_statement_logging();
        Ok(Self { connection: promptly(options.connect()).await?, options })
    }

    /// Every column must be text, and so is every argument.
    async fn ask(&mut self, sql: &str, arguments: &[&str]) -> Result<Vec<Fact>, sqlx::Error> {
        let query =
            arguments.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, one| query.bind(*one));
        query.fetch_all(&mut self.connection).await?.iter().map(Postgres::fact).collect()
    }

    /// For a query of the catalog, which can be slow.
    pub async fn rows(&mut self, sql: &str, arguments: &[&str]) -> Followed<Vec<Fact>> {
        within(LONG_PATIENCE, self.ask(sql, arguments)).await
    }

    pub async fn row<const N: usize>(
        &mut self,
        sql: &str,
        arguments: &[&str],
    ) -> Followed<Option<[String; N]>> {
        let row = promptly(self.ask(sql, arguments)).await?.into_iter().next();
        Ok(row.and_then(|row| row.try_into().ok()))
    }

    pub async fn value(&mut self, sql: &str) -> Followed<String> {
        let row = self.row(sql, &[]).await?;
        row.map(|[value]| value).ok_or_else(|| database(format_args!("it gave no answer to {sql}")))
    }

    /// The end of the log that can be sent.
    pub async fn end(&mut self) -> Followed<Lsn> {
        let sql = "SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
            ELSE pg_current_wal_flush_lsn() END)::text";
        Lsn::parse(&self.value(sql).await?).map_err(database)
    }

    /// The cluster and its timeline, which a promotion changes.
    pub async fn identity(&mut self) -> Followed<String> {
        let sql = "SELECT system_identifier || '/' || CASE WHEN pg_is_in_recovery() THEN 'standby'
            ELSE left(pg_walfile_name(pg_current_wal_lsn()), 8) END FROM pg_control_system()";
        self.value(sql).await
    }

    pub async fn snapshot(&mut self) -> Followed<Snapshot> {
        let text = self.value("SELECT pg_current_snapshot()::text").await?;
        Snapshot::parse(&text).ok_or_else(|| database("its snapshot cannot be read"))
    }

    /// For a replication connection to the same server, as the same user.
    pub fn replication(&self, setup: &Setup, slot: &str, publication: &str) -> ReplicationConfig {
        let options = &self.options;
        let url = options.to_url_lossy();
        let password =
            percent_encoding::percent_decode_str(url.password().unwrap_or("")).decode_utf8_lossy();
        let host = options
            .get_socket()
            .map_or(options.get_host().into(), |path| path.display().to_string());
        let file = |names, variable| {
            setup.option(names).or_else(|| std::env::var(variable).ok()).map(Into::into)
        };
        let mode = match options.get_ssl_mode() {
            _ if host.starts_with('/') => SslMode::Disable,
            PgSslMode::Disable | PgSslMode::Allow => SslMode::Disable,
            PgSslMode::Prefer if !cfg!(feature = "tls") => SslMode::Disable,
            PgSslMode::Prefer => SslMode::Prefer,
            PgSslMode::Require => SslMode::Require,
            PgSslMode::VerifyCa => SslMode::VerifyCa,
            PgSslMode::VerifyFull => SslMode::VerifyFull,
        };
        let tls = TlsConfig {
            mode,
            ca_pem_path: file(&["sslrootcert", "ssl-root-cert", "ssl-ca"][..], "PGSSLROOTCERT"),
            client_cert_pem_path: file(&["sslcert", "ssl-cert"], "PGSSLCERT"),
            client_key_pem_path: file(&["sslkey", "ssl-key"], "PGSSLKEY"),
            // Without this the client refuses to verify an address.
            sni_hostname: Some(host.trim_matches(['[', ']']).into()),
        };
        let host = setup.option(&["hostaddr"]).unwrap_or(host);
        let (host, name) =
            (host.trim_matches(['[', ']']), options.get_database().unwrap_or(&setup.database));
        ReplicationConfig::new(host, options.get_username(), password, name, slot, publication)
            .with_port(options.get_port())
            .with_tls(tls)
            .with_application_name(NAME)
            .with_options(format!("{} -c DateStyle=ISO", options.get_options().unwrap_or_default()))
    }
}
