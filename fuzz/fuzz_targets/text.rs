//! Any text as a key, a URL, a Cluster's list of nodes, a position and a template.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    seawall::fuzz::key(text);
    seawall_remote::fuzz::cluster(text);
    seawall_sql::fuzz::setting(text);
    for scheme in ["", "redis://", "redis+sentinel://", "redis+unix://", "memcached://"] {
        _ = seawall_remote::open(&format!("{scheme}{text}"));
    }
});
