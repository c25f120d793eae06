//! One server process: starting it, and the faults that need no help from it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::port::Port;

const PATIENCE: Duration = Duration::from_secs(60);
const ATTEMPTS: usize = 5;

/// Polls until `done`, and panics after a minute.
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !done() {
        assert!(began.elapsed() < PATIENCE, "waited {PATIENCE:?} in vain until {what}");
        sleep(Duration::from_millis(10));
    }
}

/// What a server is given to run in.
pub(crate) struct Site {
    folder: TempDir,
    port: Port,
    /// For a cluster bus, statistics or administration.
    side_port: Port,
}

impl Site {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path(name);
        fs::write(&path, text).expect("cannot write in the server's folder");
        path
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn side_port(&self) -> u16 {
        self.side_port.number
    }
}

type Probe = Box<dyn Fn(&Site) -> bool + Send + Sync>;

/// A running server. Dropping it kills the server, frozen or not, and removes its folder.
pub struct Process {
    child: Mutex<Option<Child>>,
    command: Mutex<Command>,
    answers: Probe,
    pub(crate) site: Site,
}

impl Process {
    pub(crate) fn start(
        command: impl Fn(&Site) -> Command,
        answers: impl Fn(&Site) -> bool + Clone + Send + Sync + 'static,
    ) -> Self {
        let mut log = String::new();
        // Some other program can take a port between our finding it and the server's binding it.
        for _ in 0..ATTEMPTS {
            let folder = TempDir::with_prefix("seawall-").expect("cannot make a temporary folder");
            let site = Site { folder, port: Port::free(), side_port: Port::free() };
            let (command, answers) = (Mutex::new(command(&site)), Box::new(answers.clone()));
            let process = Self { child: Mutex::new(None), command, answers, site };
            if process.launch() {
                return process;
            }
            log = process.log();
        }
        panic!("the server exited at its start {ATTEMPTS} times. Its last words:\n{log}");
    }

    /// Returns whether the server came to answer, rather than exit.
    pub(crate) fn launch(&self) -> bool {
        let log = File::options().create(true).append(true).open(self.site.path("log"));
        let log = log.expect("cannot open the server's log");
        let mut command = self.command.lock();
        command.current_dir(self.folder()).stdin(Stdio::null());
        command.stdout(log.try_clone().expect("cannot share the server's log")).stderr(log);
        let program = command.get_program().display().to_string();
        let spawned = command.spawn().unwrap_or_else(|error| {
            panic!("cannot run {program}: {error}. Install it; scripts/test does so on Debian")
        });

        let mut child = self.child.lock();
        let running = child.insert(spawned);
        let mut exited = false;
        wait_until(&format!("{program} answers"), || {
            let answers = (self.answers)(&self.site);
            exited = !matches!(running.try_wait(), Ok(None));
            answers || exited
        });
        if exited {
            *child = None;
        }
        !exited
    }

    /// The TCP port for clients, unless they are to use a Unix socket.
    pub fn port(&self) -> u16 {
        self.site.port()
    }

    /// `127.0.0.1:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    /// The server's working folder, which outlives restarts.
    pub fn folder(&self) -> &Path {
        self.site.folder.path()
    }

    /// All that the server has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.site.path("log")).unwrap_or_default()).into_owned()
    }

    /// A frozen server takes seconds to tell.
    pub(crate) fn answers(&self) -> bool {
        (self.answers)(&self.site)
    }

    /// Sends SIGSTOP: connections stay open, and nothing is answered.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Sends SIGKILL and waits for the end, if the server is running.
    pub fn kill(&self) {
        if let Some(mut child) = self.child.lock().take() {
            _ = child.kill();
            _ = child.wait();
        }
    }

    /// Kills the server if it is running, and starts it on the same ports and folder.
    pub fn restart(&self) {
        self.kill();
        assert!(self.launch(), "the server exited at its restart:\n{}", self.log());
    }

    /// Sends SIGHUP.
    pub fn hang_up(&self) {
        self.signal(Signal::HUP);
    }

    /// Sends SIGTERM, waits for the end, and returns whether that was a success.
    pub fn terminate(&self) -> bool {
        self.end_with(Signal::TERM)
    }

    pub(crate) fn end_with(&self, signal: Signal) -> bool {
        if self.child.lock().is_some() {
            self.signal(signal);
        }
        self.child
            .lock()
            .take()
            .is_some_and(|mut child| child.wait().is_ok_and(|end| end.success()))
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.lock().as_ref().expect("the server was killed; restart it first").id()
    }

    fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.id().cast_signed()).expect("no process has the id 0");
        kill_process(pid, signal).expect("cannot signal the server");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Lets a server be frozen, killed and restarted through its `process` field.
macro_rules! deref_to_process {
    ($server:ty) => {
        impl std::ops::Deref for $server {
            type Target = $crate::Process;

            fn deref(&self) -> &Self::Target {
                &self.process
            }
        }
    };
}
pub(crate) use deref_to_process;
