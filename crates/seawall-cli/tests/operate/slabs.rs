//! `seawall slabs`, with its advice tried on a real memcached.

use std::collections::HashMap;

use crate::support::*;

/// A server with these flags and values of these sizes.
fn filled(flags: &str, sizes: &[usize]) -> Memcached {
    let server = Memcached::builder().args(["-m", "1024"]).args(flags.split(' ')).start();
    for (batch, sizes) in sizes.chunks(2000).enumerate() {
        let set = |(at, size): (usize, &usize)| {
            format!("set key:{batch:03}{at:04} 0 0 {size} noreply\r\n{}\r\n", "x".repeat(*size))
        };
        server.command(String::from_iter(sizes.iter().enumerate().map(set)) + "version");
    }
    assert_eq!(server.stat("curr_items"), sizes.len() as u64);
    server
}

/// In percent, by the server's own counts.
fn waste(server: &Memcached) -> f64 {
    let slabs = server.command("stats slabs");
    let fields = HashMap::<_, _>::from_iter(slabs.lines().filter_map(|line| line.rsplit_once(' ')));
    let memory: f64 = fields["STAT total_malloced"].parse().unwrap();
    100.0 * (1.0 - server.stat("bytes") as f64 / memory)
}

fn advice_holds(count: usize, mut size: impl FnMut(&mut fastrand::Rng) -> f64) {
    let mut random = fastrand::Rng::with_seed(1);
    let sizes = Vec::from_iter((0..count).map(|_| size(&mut random) as usize));
    let usual = filled("-f 1.25", &sizes);
    let counts = || ["cmd_set", "get_hits", "curr_items", "bytes"].map(|name| usual.stat(name));
    let before = counts();
    let report = Site::at("").json(&format!("slabs {}", usual.url())).remove(0);
    assert_eq!((counts(), &report["items"]), (before, &json!(count)));

    let Value::Object(advice) = &report["recommended"] else { panic!("no advice: {report}") };
    let flags = format!("-f {} -n {}", advice["growth_factor"], advice["min_chunk"]);
    let (now, then) = (waste(&usual), waste(&filled(&flags, &sizes)));
    let [seen, predicted] =
        [&report["now"]["waste"], &advice["waste"]].map(|part| 100.0 * part.as_f64().unwrap());
    println!(
        "{now:.1}% (read as {seen:.1}%); with {flags}, {then:.1}% (predicted {predicted:.1}%)"
    );
    assert!((now - seen).abs() < 0.5 && (then - predicted).abs() < 2.0 && then < now);
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn advice_holds_for_rows_of_about_one_size() {
    advice_holds(100_000, |random| 1130.0 + 40.0 * random.f64());
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn advice_holds_for_counters_among_pages() {
    advice_holds(100_000, |random| match random.u8(..10) {
        0 => 9000.0 + 3000.0 * random.f64(),
        _ => 20.0 + 30.0 * random.f64(),
    });
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn advice_holds_for_a_long_tail() {
    // Log-normal, about a median of 600 bytes.
    advice_holds(400_000, |random| {
        600.0 * (0.7 * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0)).exp()
    });
}

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn each_class_is_drawn_and_other_servers_are_refused() {
    let slabs = |url: String| Site::at("").run(&format!("slabs {url}"));
    let server = filled("-f 1.25", &[10, 1000, 700_000]);
    let drawn = slabs(server.url()).ended(0).out;
    assert!(drawn.starts_with("3 items") && drawn.contains("###"), "{drawn}");
    server.kill();
    slabs(server.url()).ended(4);

    let (empty, redis) = (Memcached::start(), Redis::start());
    slabs(empty.url()).ended(0).saying("no items");
    slabs(redis.url()).ended(1).saying("one memcached");
}
