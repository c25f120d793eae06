//! Any text as a `seawall.toml`, and as the rest of a proxy's pool in either format.

#![no_main]

use std::sync::LazyLock;

use seawall::Seawall;

static WALL: LazyLock<Seawall> = LazyLock::new(Seawall::local);

libfuzzer_sys::fuzz_target!(|text: &str| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    _ = Seawall::builder().file(&file);
    _ = seawall_sql::Follower::from_file(&WALL, &file);

    // The host of a `listen` would be looked up.
    if !text.to_lowercase().contains("listen") && !text.contains('\\') {
        for start in ["pool:\n  listen: 22121\n  ", "[proxy.pool]\nlisten = 22121\n"] {
            std::fs::write(&file, format!("{start}{text}")).unwrap();
            _ = seawall_proxy::fuzz::file(file.path());
        }
    }
});
