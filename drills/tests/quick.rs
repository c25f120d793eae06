//! The drills, small enough for every run of the tests.

use std::process::Command;

#[test]
#[ignore = "needs real servers; scripts/test runs it"]
fn seawall_meets_the_targets_of_the_quick_drills() {
    let status = Command::new(env!("CARGO_BIN_EXE_seawall-drills")).arg("--quick").status();
    assert!(status.unwrap().success(), "the misses are listed above");
}
