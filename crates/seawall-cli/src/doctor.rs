//! `seawall doctor`.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use console::style;
use seawall::Seawall;
use seawall_remote::checkup::{Checkup, Examined, Finding, Severity};
use seawall_remote::file::{self, Servers, value};
use seawall_remote::route::Pool;
use seawall_sql::{Checked, FollowError, Follower};
use serde_json::json;

use crate::exit::{Exit, Stop};
use crate::output::{Output, counted, duration, plain, progress};
use crate::target::{Source, Target};

#[derive(clap::Args)]
#[command(after_help = "\
It checks each server's reachability, latency, version, eviction and persistence, each ring's
balance, and the database of [follow] with its slot. It changes no setting and no entry. Run it where
the application runs, so that the latency is the application's. It exits with 3 if it has findings.

Examples:
  seawall doctor --config /etc/news/seawall.toml
  seawall doctor --url memcached://127.0.0.1:22121 --twemproxy /etc/nutcracker/nutcracker.yml")]
pub struct Args {
    /// The file of a twemproxy, to check its pools and the servers behind it
    #[arg(long, value_name = "FILE")]
    twemproxy: Option<PathBuf>,

    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { twemproxy, target }: Args, output: Output) -> Result<Exit> {
    let (mut checkup, bar) =
        (Checkup::default(), progress("{spinner} asking the servers, {elapsed}"));
    let mut deadline = seawall_remote::DEADLINE;
    if twemproxy.is_none() || !target.is_lacking() {
        match target.source()? {
            Source::Url(url) => {
                checkup.examine("the URL", &Pool::single(url.into()), deadline).await
            }
            Source::File(path) => check_file(path, &target, &mut deadline, &mut checkup).await?,
        }
    }
    if !checkup.nodes.is_empty()
        && checkup.findings.iter().all(|finding| finding.check != "connection")
    {
        check_namespace(&target, &mut checkup).await;
    }
    if let Some(path) = &twemproxy {
        seawall_proxy::Config::read(path)?.check_twemproxy(&mut checkup, deadline).await;
    } else {
        for (node, _) in checkup.nodes.iter().filter(|(_, node)| node.product.is_none()) {
            checkup.findings.push(Severity::Unchecked.of(
                "twemproxy",
                node,
                "it is a proxy, which hides its servers and whether it ejects them",
                "give a twemproxy's file with --twemproxy, or run this with the proxy's own seawall.toml",
            ));
        }
    }
    drop(bar);
    let is_idle = checkup.nodes.is_empty() && checkup.findings.is_empty();
    ensure!(
        !is_idle,
        Stop::Misused("the file names no server, so there is nothing to check".into())
    );

    checkup.findings.sort_by_key(|finding| finding.severity);
    let problems =
        checkup.findings.iter().filter(|finding| finding.severity != Severity::Unchecked).count();
    output.print(to_json(&checkup), || to_text(&checkup, problems))?;
    Ok(if problems == 0 { Exit::Done } else { Exit::No })
}

/// A user may be able to log in, and have no right to the namespace's keys.
async fn check_namespace(target: &Target, checkup: &mut Checkup) {
    if let Err(cause) = target.connect().await
        && let Some(seawall::Error::Config(cause)) = cause.downcast_ref::<seawall::Error>()
        && let Some((problem, remedy)) = cause.split_once("): ")
    {
        let problem = format_args!("{problem})");
        checkup.findings.push(Severity::Error.of("connection", "the namespace", problem, remedy));
    }
}

async fn check_file(
    path: &Path,
    target: &Target,
    deadline: &mut Duration,
    checkup: &mut Checkup,
) -> Result<()> {
    let _for_its_mistakes = Seawall::builder().file(path)?;
    let (servers, has_proxy, follows) = file::read(path, |file| {
        let mut remote = file.section("remote")?;
        let servers = Servers::read(file, remote.as_mut())?;
        let given =
            remote.map(|mut remote| remote.take("deadline", value::duration)).transpose()?;
        *deadline = given.flatten().map_or(*deadline, |(given, _)| given);
        Ok((servers, !file.named_sections("proxy")?.is_empty(), file.section("follow")?.is_some()))
    })?;
    if has_proxy {
        seawall_proxy::Config::read(path)?;
    }

    // A side is examined with the pool that it is a side of.
    let named = servers.named.iter().filter(|(name, _)| !servers.sides.contains(name));
    let named = named.map(|(name, pool)| (format!("[pool.{name}]"), pool));
    for (name, pool) in servers.main.iter().map(|pool| ("[remote]".to_owned(), pool)).chain(named) {
        checkup.examine(&name, &pool.clone()?, *deadline).await;
    }
    if follows {
        // The instance gives the slot its name.
        let wall = match target.connect().await {
            _ if servers.main.is_none() => Seawall::local(),
            Ok(wall) => wall,
            Err(cause) => {
                let problem = format_args!("the database was not checked, since {cause}");
                checkup.findings.push(Severity::Error.of(
                    "replication",
                    "[follow]",
                    problem,
                    "put that right, and run this again",
                ));
                return Ok(());
            }
        };
        checkup.findings.extend(of_database(Follower::from_file(&wall, path)?.check().await));
    }
    Ok(())
}

fn of_database(checked: Result<Checked, FollowError>) -> Vec<Finding> {
    let (check, remedy, fault) = match checked {
        Ok(Checked { problems, warnings, slot, .. }) => {
            let kinds = [
                (Severity::Error, "replication", problems),
                (Severity::Warning, "replication", warnings),
                (Severity::Warning, "slot", slot),
            ];
            let each = kinds.into_iter().flat_map(|(severity, check, all)| {
                all.into_iter()
                    .map(move |one| severity.of(check, "[follow]", one.finding, one.fix.join("\n")))
            });
            return each.collect();
        }
        Err(fault @ FollowError::Config(_)) => {
            ("replication", "correct [follow] in the file", fault)
        }
        Err(fault) => {
            ("connection", "start the database, or correct the URL's address and login", fault)
        }
    };
    vec![Severity::Error.of(check, "[follow]", fault, remedy)]
}

fn word(severity: Severity) -> &'static str {
    match severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Unchecked => "unchecked",
    }
}

fn to_json(Checkup { nodes, findings, .. }: &Checkup) -> serde_json::Value {
    let node = |(node, Examined { product, latency })| json!({ "node": node, "product": product, "latency_seconds": latency.as_secs_f64() });
    let finding = |Finding { severity, check, subject, problem, remedy }: &Finding| json!({ "severity": word(*severity), "check": check, "subject": subject, "problem": problem, "remedy": remedy });
    json!({
        "nodes": Vec::from_iter(nodes.clone().into_iter().map(node)),
        "findings": Vec::from_iter(findings.iter().map(finding)),
    })
}

fn to_text(Checkup { nodes, findings, .. }: &Checkup, problems: usize) -> String {
    let mut text = String::new();
    for (node, Examined { product, latency }) in nodes {
        let product = plain(product.as_deref().unwrap_or("a proxy"));
        _ = writeln!(text, "{}: {product}, {} away", plain(node), duration(*latency));
    }
    for Finding { severity, check, subject, problem, remedy } in findings {
        let label = style(format!("{}[{check}]", word(*severity))).bold();
        let label = match severity {
            Severity::Error => label.red(),
            Severity::Warning => label.yellow(),
            Severity::Unchecked => label,
        };
        let remedy = Vec::from_iter(remedy.lines().map(plain)).join("\n          ");
        _ = writeln!(
            text,
            "\n{label} {}\n  {}\n  remedy: {remedy}",
            plain(subject),
            plain(problem)
        );
    }
    let gap = if findings.is_empty() { "" } else { "\n" };
    let verdict = if problems == 0 {
        "No problems".into()
    } else {
        counted(problems as u64, "problem", "problems")
    };
    format!("{text}{gap}{verdict} found.").trim_start().into()
}
