//! One MariaDB, MySQL or PostgreSQL server, with an empty database called `news`.

use std::env;
use std::io::Write;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::{Signal, geteuid};

use crate::process::{Site, deref_to_process};
use crate::{Certificates, Process, wait_until};

/// PostgreSQL will not run as root.
const NOBODY: u32 = 65534;

/// The kinds of database server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Brand {
    /// `mariadbd`.
    MariaDb,
    /// The `mysqld` and `mysql` in the folder that `SEAWALL_MYSQL_BIN` names.
    MySql,
    /// The one in `SEAWALL_POSTGRES_BIN`, or the newest in `/usr/lib/postgresql`, or else the one on the path.
    Postgres,
}

/// The settings of a [`Database`].
#[derive(Clone)]
pub struct DatabaseBuilder {
    brand: Brand,
    settings: Vec<String>,
    is_stock: bool,
    has_tls: bool,
}

/// A database server. Its administrator has no password, and anyone else needs one.
pub struct Database {
    process: Process,
    brand: Brand,
    certificates: Option<Certificates>,
}

deref_to_process!(Database);

impl Brand {
    /// Whether it can be run here. MySQL is the only one that `scripts/test` does not install.
    pub fn is_installed(self) -> bool {
        self != Self::MySql || env::var_os("SEAWALL_MYSQL_BIN").is_some()
    }

    fn program(self, name: &str) -> Command {
        let folder = match self {
            Self::MariaDb => Some(PathBuf::from("/usr/sbin")),
            Self::MySql => {
                Some(env::var_os("SEAWALL_MYSQL_BIN").expect("set SEAWALL_MYSQL_BIN").into())
            }
            Self::Postgres if let Some(folder) = env::var_os("SEAWALL_POSTGRES_BIN") => {
                Some(folder.into())
            }
            Self::Postgres => {
                let versions =
                    std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
                versions.map(|version| version.path().join("bin")).max()
            }
        };
        Command::new(
            folder
                .map(|folder| folder.join(name))
                .filter(|path| path.exists())
                .unwrap_or(name.into()),
        )
    }

    fn client(self, port: u16, database: &str) -> Command {
        let mut client = match self {
            Self::MariaDb => self.program("mariadb"),
            Self::MySql => self.program("mysql"),
            Self::Postgres => self.program("psql"),
        };
        match self {
            Self::Postgres => client
                .args(["-XqAt", "-F\t", "-vON_ERROR_STOP=1", "-Upostgres", "-h127.0.0.1"])
                .arg(format!("-p{port}")),
            _ => client
                .args([
                    "--no-defaults",
                    "-BN",
                    "--default-character-set=utf8mb4",
                    "-uroot",
                    "-h127.0.0.1",
                ])
                .arg(format!("-P{port}")),
        };
        client.arg(database);
        client
    }

    fn own_database(self) -> &'static str {
        if self == Self::Postgres { "postgres" } else { "mysql" }
    }
}

fn feed(mut command: Command, input: &str) -> Result<String, String> {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap_or_else(|error| {
        panic!(
            "cannot run {:?}: {error}. Install it; scripts/test does so on Debian",
            command.get_program()
        )
    });
    let _unless_it_has_failed =
        child.stdin.take().expect("it is piped").write_all(input.as_bytes());
    let output = child.wait_with_output().map_err(|error| error.to_string())?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

impl DatabaseBuilder {
    /// Adds a setting, such as `log_slave_updates=ON`.
    pub fn set(mut self, setting: &str) -> Self {
        self.settings.push(setting.into());
        self
    }

    /// Leaves the log's settings as they come, so that it cannot be followed.
    pub fn stock(self) -> Self {
        Self { is_stock: true, ..self }
    }

    /// Also serves TLS, for `localhost`.
    pub fn tls(self) -> Self {
        Self { has_tls: true, ..self }
    }

    /// Starts the server and waits until it answers.
    pub fn start(self) -> Database {
        let (brand, certificates) = (self.brand, self.has_tls.then(Certificates::generate));
        let command = |site: &Site| match brand {
            Brand::Postgres => self.postgres(site, certificates.as_ref()),
            _ => self.mysql(site, certificates.as_ref()),
        };
        let answers = move |site: &Site| {
            std::net::TcpStream::connect(("127.0.0.1", site.port())).is_ok()
                && feed(brand.client(site.port(), brand.own_database()), "SELECT 1").is_ok()
        };
        let process = Process::start(command, answers);
        // A replica that is set up later makes its own.
        let unlogged = if brand == Brand::Postgres { "" } else { "SET sql_log_bin = 0;" };
        let create = format!("{unlogged} CREATE DATABASE news");
        feed(brand.client(process.port(), brand.own_database()), &create)
            .expect("cannot make a database");
        let database = Database { process, brand, certificates };
        if brand == Brand::Postgres && !self.is_stock {
            database.run("CREATE PUBLICATION seawall FOR ALL TABLES");
        }
        database
    }

    fn mysql(&self, site: &Site, certificates: Option<&Certificates>) -> Command {
        let is_mariadb = self.brand == Brand::MariaDb;
        let common = |name| {
            let mut command = self.brand.program(name);
            command.arg("--no-defaults").arg(format!("--datadir={}", site.path("data").display()));
            command.arg(format!("--tmpdir={}", site.path("").display()));
            command.args(geteuid().is_root().then_some("--user=root"));
            command.arg(if is_mariadb { "--innodb-log-file-size=32M" } else { "--mysqlx=OFF" });
            command
        };
        let mut install = common(if is_mariadb { "mariadb-install-db" } else { "mysqld" });
        match is_mariadb {
            true => install.args([
                "--auth-root-authentication-method=normal",
                "--skip-test-db",
                "--skip-name-resolve",
                "--debug-no-sync",
            ]),
            false => install.arg("--initialize-insecure"),
        };
        feed(install, "").expect("cannot set the server up");

        let mut server = common(if is_mariadb { "mariadbd" } else { "mysqld" });
        server.args([
            "--bind-address=127.0.0.1",
            "--character-set-server=utf8mb4",
            "--performance-schema=OFF",
        ]);
        server.args([format!("--port={}", site.port()), format!("--server-id={}", site.port())]);
        server.arg(format!("--socket={}", site.path("socket").display()));
        // A killed process loses nothing that it has written, so nothing needs to reach the disk.
        server.args(["--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0"]);
        if !self.is_stock {
            server.args(["--log-bin=log", "--binlog-format=ROW", "--binlog-row-metadata=FULL"]);
            server.args(
                ["--gtid-mode=ON", "--enforce-gtid-consistency=ON"].iter().filter(|_| !is_mariadb),
            );
        }
        if let Some((certificate, key)) = certificates.map(Certificates::server) {
            server.args([
                format!("--ssl-cert={}", certificate.display()),
                format!("--ssl-key={}", key.display()),
            ]);
        }
        server.args(self.settings.iter().map(|setting| format!("--{setting}")));
        server
    }

    fn postgres(&self, site: &Site, certificates: Option<&Certificates>) -> Command {
        let owner = geteuid().is_root().then_some(NOBODY);
        let own =
            |path: PathBuf| chown(path, owner, owner).expect("cannot give the server its files");
        let program = |name| {
            let mut command = self.brand.program(name);
            owner.inspect(|owner| _ = command.uid(*owner).gid(*owner));
            command.current_dir(site.path("")).arg("-D").arg(site.path("data"));
            command
        };
        own(site.path(""));
        let mut install = program("initdb");
        install.args(["-Upostgres", "--no-sync", "--encoding=UTF8", "--locale=C", "--auth=trust"]);
        feed(install, "").expect("cannot set the server up");
        let logins =
            "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";
        site.write("data/pg_hba.conf", logins);

        let mut settings = format!(
            "port={}\nlisten_addresses='127.0.0.1'\nunix_socket_directories=''\nfsync=off\n\
             dynamic_shared_memory_type=mmap\n",
            site.port()
        );
        settings.extend((!self.is_stock).then_some("wal_level=logical\n"));
        if let Some((certificate, key)) = certificates.map(Certificates::server) {
            for (from, to) in [(certificate, "data/server.crt"), (key, "data/server.key")] {
                std::fs::copy(from, site.path(to)).expect("cannot copy a certificate");
                let private = std::os::unix::fs::PermissionsExt::from_mode(0o600);
                std::fs::set_permissions(site.path(to), private).expect("cannot hide a key");
                own(site.path(to));
            }
            settings += "ssl=on\n";
        }
        site.write("data/postgresql.conf", &(settings + &self.settings.join("\n")));
        program("postgres")
    }
}

impl Database {
    /// Starts a server that can be followed.
    pub fn start(brand: Brand) -> Self {
        Self::builder(brand).start()
    }

    /// For other settings.
    pub fn builder(brand: Brand) -> DatabaseBuilder {
        DatabaseBuilder { brand, settings: Vec::new(), is_stock: false, has_tls: false }
    }

    /// What it is.
    pub fn brand(&self) -> Brand {
        self.brand
    }

    /// For the administrator.
    pub fn url(&self) -> String {
        self.url_for(if self.brand == Brand::Postgres { "postgres" } else { "root" })
    }

    /// For `user:password`.
    pub fn url_for(&self, login: &str) -> String {
        let scheme = if self.brand == Brand::Postgres { "postgres" } else { "mysql" };
        format!("{scheme}://{login}@{}/news", self.address())
    }

    /// The files behind a TLS server.
    pub fn certificates(&self) -> &Certificates {
        self.certificates.as_ref().expect("this server has no TLS")
    }

    /// Types `sql` into the database's own client. Returns the rows, with tabs between the columns.
    pub fn run(&self, sql: &str) -> String {
        self.try_run(sql).unwrap_or_else(|error| panic!("{sql} failed: {error}"))
    }

    /// The same, for what may fail.
    pub fn try_run(&self, sql: &str) -> Result<String, String> {
        feed(self.brand.client(self.port(), "news"), sql)
    }

    /// Kills the server if it is running, and starts it again. PostgreSQL refuses to until all its
    /// old processes have noticed.
    pub fn restart(&self) {
        self.kill();
        wait_until("the database starts again", || self.process.launch());
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // This ends its other processes too, and frees their shared memory.
        if self.brand == Brand::Postgres {
            self.process.end_with(Signal::QUIT);
        }
    }
}
