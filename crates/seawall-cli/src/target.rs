//! The servers and the namespace that a command works on.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use seawall::Seawall;

use crate::exit::Stop;

const FILE: &str = "seawall.toml";
/// An operator may be far from the servers, and has no origin to fall back on.
pub const DEADLINE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(next_help_heading = "Servers")]
pub struct Target {
    /// The application's own file [default: seawall.toml]
    #[arg(short, long, value_name = "FILE", value_parser = no_url::<PathBuf>)]
    config: Option<PathBuf>,

    /// The server in place of a file, such as redis://127.0.0.1:6379
    #[arg(short, long, conflicts_with = "config")]
    url: Option<String>,

    /// What the keys start with, unless the file says [default: seawall]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
}

pub enum Source<'t> {
    File(&'t Path),
    Url(&'t str),
}

impl Target {
    /// Whether the command line names neither a file nor a server, and there is no file to assume.
    pub fn is_lacking(&self) -> bool {
        self.config.is_none() && self.url.is_none() && !Path::new(FILE).exists()
    }

    pub fn source(&self) -> Result<Source<'_>> {
        let lacking =
            || Stop::Misused(format!("there is no {FILE} here; give --config FILE or --url URL"));
        ensure!(!self.is_lacking(), lacking());
        Ok(match &self.url {
            Some(url) => Source::Url(url),
            None => Source::File(self.config.as_deref().unwrap_or(FILE.as_ref())),
        })
    }

    /// The instance has a remote tier, though its nodes may be down.
    pub async fn connect(&self) -> Result<Seawall> {
        let wall = self.start().await?;
        check_rights(&wall).await.map(|()| wall)
    }

    async fn start(&self) -> Result<Seawall> {
        let builder = Seawall::builder().deadline(DEADLINE);
        let builder = self.namespace.iter().fold(builder, |builder, name| builder.namespace(name));
        let path = match self.source()? {
            Source::Url(url) => return Ok(builder.connect(url).await?),
            Source::File(path) => path,
        };
        let wall = builder.file(path)?.start().await?;
        let (path, namespace) = (path.display(), wall.admin().namespace());
        ensure!(
            namespace.is_some(),
            "{path} has no [remote], and a cache in another process is out of reach"
        );
        let is_overruled = self.namespace.is_some() && self.namespace != namespace;
        ensure!(
            !is_overruled,
            Stop::Misused(format!("{path} gives another namespace; leave out --namespace"))
        );
        Ok(wall)
    }
}

/// An invalidation that the user has no right to would only be queued, as in an outage.
pub async fn check_rights(wall: &Seawall) -> Result<()> {
    match wall.admin().is_tag_in_use("").await {
        Err(refusal @ seawall::Error::Config(_)) => Err(refusal.into()),
        _ => Ok(()),
    }
}

/// A URL in the wrong place would be repeated in a message, password and all.
pub fn no_url<T: for<'t> From<&'t str>>(text: &str) -> Result<T, &'static str> {
    if text.contains("://") { Err("give a server as --url URL") } else { Ok(text.into()) }
}

/// For a result that a wrong name would also give.
pub fn check_names(wall: &Seawall) -> String {
    format!(
        "check the name, and that the namespace is {:?}",
        wall.admin().namespace().unwrap_or_default()
    )
}

/// Why some node is not in use, if one is not.
pub fn trouble(wall: &Seawall) -> Option<seawall::Fault> {
    wall.remote_status()?.nodes.into_iter().find_map(|node| node.fault)
}
