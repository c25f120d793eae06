//! Finds out what answers at a `redis://` URL.

use redis::Value;

use super::identity::field;
use super::link::Link;
use super::settings::Settings;
use super::{errors, scout};
use crate::dial::Address;
use crate::fault::Fault;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Standalone,
    Cluster,
    Proxy,
}

/// How a visit to a server that answers `PING` ended.
enum Visit {
    Told(Kind),
    HungUpOnUserName,
    HungUpOnInfo,
}

pub(super) async fn kind(settings: &Settings) -> Result<Kind, Fault> {
    let asking = settings.seeds.iter().map(|seed| examine(settings, seed)).collect();
    scout::first_answer(asking).await
}

async fn examine(settings: &Settings, seed: &Address) -> Result<Kind, Fault> {
    let mut outcome = visit(settings, seed).await?;
    if !matches!(outcome, Visit::Told(_)) {
        // twemproxy hangs up on what it does not know. So does a server that is being killed, but
        // not twice.
        outcome = visit(settings, seed).await?;
    }
    let kind = match outcome {
        Visit::Told(kind) => kind,
        Visit::HungUpOnInfo => Kind::Proxy,
        Visit::HungUpOnUserName => {
            return Err(Fault::config(format!(
                "{seed} is a proxy that takes no user name: give only :password@ in the URL"
            )));
        }
    };
    let conflict = match kind {
        Kind::Standalone | Kind::Proxy if settings.seeds.len() > 1 => {
            "is not a Cluster node, and only a Cluster takes several hosts: give one"
        }
        Kind::Proxy if settings.db != 0 => {
            "is a proxy, which chooses the database itself: remove the number from the URL"
        }
        Kind::Proxy if settings.warm_restart.is_some() => {
            "is a proxy, which hides restarts: remove warm_restart from the URL"
        }
        _ => return Ok(kind),
    };
    Err(Fault::config(format!("{seed} {conflict}")))
}

async fn visit(settings: &Settings, seed: &Address) -> Result<Visit, Fault> {
    let link = Link::open(&settings.dialer, seed, None, None).await?;
    if let Value::ServerError(error) = link.send(&redis::cmd("PING")).await?
        && !matches!(error.code(), "NOAUTH" | "NOPERM")
    {
        return Err(errors::fault(seed, &error));
    }
    if let Some(credentials) = &settings.credentials {
        match link.log_in(credentials).await {
            Err(_) if credentials.user.is_some() => return Ok(Visit::HungUpOnUserName),
            answer => answer??,
        }
    }
    link.ask(&redis::cmd("PING")).await?;

    let info = match link.send(&redis::cmd("INFO")).await {
        Err(_) => return Ok(Visit::HungUpOnInfo),
        Ok(Value::ServerError(error)) if errors::is_unknown_command(&error) => {
            return Ok(Visit::Told(Kind::Proxy));
        }
        Ok(answer) => link.text(answer)?,
    };
    if field(&info, "sentinel_masters").is_some() {
        return Err(Fault::config(format!(
            "{seed} is a sentinel: use a URL such as redis+sentinel://{seed}/mymaster"
        )));
    }
    let major = field(&info, "redis_version").and_then(|version| version.split('.').next());
    if major.and_then(|major| major.parse::<u32>().ok()).is_some_and(|major| major < 7) {
        return Err(errors::too_old(seed));
    }
    Ok(Visit::Told(match (field(&info, "cluster_enabled"), field(&info, "run_id")) {
        (Some("1"), _) => Kind::Cluster,
        (_, Some(_)) => Kind::Standalone,
        // Some proxies answer for themselves.
        (_, None) => Kind::Proxy,
    }))
}
