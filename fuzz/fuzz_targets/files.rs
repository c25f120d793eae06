//! Any text as a `seawall.toml`, and as the rest of a pool in twemproxy's file.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    _ = seawall::Seawall::builder().file(&file);
    _ = seawall_sql::Follower::from_file(&seawall::Seawall::builder().tokio_clock().local(), &file);

    // The host of a `listen` would be looked up.
    if !text.to_lowercase().contains("listen") && !text.contains('\\') {
        std::fs::write(&file, format!("pool:\n  listen: 22121\n  {text}")).unwrap();
        _ = seawall_proxy::fuzz::nutcracker(file.path());
    }
});
