//! This program in another role, and the lines of JSON that pass to and from it.

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::wire;

/// It gets SIGKILL when this is dropped.
pub struct Actor {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Actor {
    /// `brief` adds the role's one argument, and any environment.
    pub fn start(role: &str, brief: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let mut command = Command::new(std::env::current_exe().expect("cannot find this program"));
        brief(command.args(["--role", role, "--worker"]));
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = piped.spawn().expect("cannot start a process");
        Self { output: BufReader::new(child.stdout.take().expect("it is piped")), child }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn order(&mut self, order: impl Serialize) {
        wire::send(self.child.stdin.as_mut().expect("it is piped"), &order)
            .expect("a process has died");
    }

    pub fn reply<T: DeserializeOwned>(&mut self) -> T {
        let mut line = String::new();
        self.output.read_line(&mut line).expect("cannot read a reply");
        serde_json::from_str(&line).expect("a process has died")
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
