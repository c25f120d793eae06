//! Hit ratios on real access logs, from cold.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use seawall_testbed::table::{self, row};

const SUFFIX: &str = ".txt.zst";
/// The capacities, as percentages of a log's distinct keys.
const PERCENTS: [usize; 2] = [2, 10];
const LEAST_CAPACITY: usize = 100;

pub fn compare(folder: &Path) -> Result<()> {
    let listing =
        fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let mut names: Vec<String> = listing
        .filter_map(|file| Some(file.ok()?.file_name().to_str()?.strip_suffix(SUFFIX)?.into()))
        .collect();
    names.sort();
    ensure!(!names.is_empty(), "{} holds no *{SUFFIX} file", folder.display());

    let mut results = Vec::new();
    for name in names {
        let path = folder.join(format!("{name}{SUFFIX}"));
        let text = String::from_utf8(zstd::decode_all(fs::File::open(&path)?)?)?;
        let keys: Vec<&str> = text.lines().collect();
        let distinct = keys.iter().collect::<HashSet<_>>().len();
        for capacity in PERCENTS.map(|percent| (distinct * percent / 100).max(LEAST_CAPACITY)) {
            let [lru, quick, moka] = peers(&keys, capacity);
            let seawall = replay(&path, capacity)?;
            results
                .push((format!("{name}, {capacity}"), [seawall, lru, quick, moka, seawall - lru]));
        }
    }
    let sum = |column| results.iter().map(|(_, ratios)| ratios[column]).sum::<f64>();
    let means = std::array::from_fn(|column| sum(column) / results.len() as f64);
    results.push(("**mean**".into(), means));

    let cells = |ratios: [f64; 5]| ratios.map(|ratio| format!("{:.2}", ratio * 100.0));
    let rows: Vec<_> =
        results.into_iter().map(|(label, ratios)| row(label, cells(ratios))).collect();
    let header =
        ["% hits (log, capacity)", "Seawall", "LRU", "quick_cache", "moka", "Seawall − LRU"];
    table::print("Hit ratio", header, &rows);
    Ok(())
}

fn replay(trace: &Path, capacity: usize) -> Result<f64> {
    let program = env::current_exe()?.with_file_name("seawall");
    let mut command = Command::new(&program);
    command.arg("replay").arg(trace).args(["--json", "--capacity", &capacity.to_string()]);
    let output = command.output().with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    report["hit_ratio"].as_f64().context("the report has no hit ratio")
}

fn peers(keys: &[&str], capacity: usize) -> [f64; 3] {
    let mut lru = lru::LruCache::new(NonZeroUsize::new(capacity).unwrap());
    let quick = quick_cache::sync::Cache::new(capacity);
    let moka = moka::sync::Cache::<String, ()>::new(capacity as u64);
    let mut loads = [0_u32; 3];
    for &key in keys {
        lru.get_or_insert(key, || loads[0] += 1);
        if quick.get(&key).is_none() {
            quick.insert(key, ());
            loads[1] += 1;
        }
        moka.get_with_by_ref(key, || loads[2] += 1);
        // Left to itself, moka overshoots its capacity between its rounds of maintenance.
        moka.run_pending_tasks();
    }
    loads.map(|loads| 1.0 - f64::from(loads) / keys.len() as f64)
}
