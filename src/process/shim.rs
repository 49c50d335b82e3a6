//! This program, run again between the driver and one job, so that the job's descendants end even if the driver is killed.
//!
//! On Linux it is a subreaper: an orphan becomes its child, so "no child is left" means "no descendant is left".
//! Elsewhere it reaches only the job's process group.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{Pid, close, getpid, setsid};

use super::protocol::{self, HURRY, Order, Report, SHIM_FLAG};
use super::{Command, Exit, Input, POLL, presence, signals, table};

/// What KILL has not ended by then never will: it is another user's, or stuck in the kernel.
const KILL_PATIENCE: Duration = Duration::from_secs(10);
const ENDING_SIGNALS: [Signal; 4] = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT];

/// The first line of `main`: if the arguments say so, acts as the shim and exits.
pub fn run_shim_if_asked() {
    if std::env::args_os().nth(1).is_some_and(|flag| flag == SHIM_FLAG) {
        std::process::exit(i32::from(supervise().is_err()));
    }
}

enum Event {
    MainEnded { exit: Exit, childless: bool },
    Childless,
    Stop,
    Hurry,
    Signalled(Signal),
}

fn supervise() -> io::Result<()> {
    SigSet::from_iter(ENDING_SIGNALS).thread_block()?;
    signals::stop_ignoring();
    setsid()?;
    close_inherited_descriptors();
    // Some emulators lack it. The process group is then the best effort, as on macOS.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_child_subreaper(true);

    let lifeline = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut orders = BufReader::new(lifeline.try_clone()?);
    // A dead driver hears nothing, and the clean-up goes on.
    let report = |report: Report| drop(protocol::line(&report).and_then(|line| (&lifeline).write_all(&line)));
    let Order { command, presence, serves, grace } = Order::read(&mut orders)?;

    // Lock first, look second: a new driver then either waits for us, or we see that ours is dead.
    let _presence = presence.as_deref().map(presence::hold);
    if !orders.buffer().is_empty() || has_news(&lifeline) {
        report(Report::Ended(Exit::Stopped));
        return Ok(());
    }
    let limit = command.limit;
    let mut job = match Job::start(command, orders) {
        Ok(job) => job,
        Err(error) => {
            report(Report::NotStarted { errno: error.raw_os_error(), message: error.to_string() });
            return Ok(());
        }
    };
    report(Report::Started { group: job.main.as_raw() });
    let exit = job.next_event(limit).unwrap_or(Exit::TimedOut);
    if serves && exit.success() && !job.is_gone() {
        report(Report::Serving);
        job.serve();
    }
    job.end(grace);
    report(Report::Ended(exit));
    Ok(())
}

/// Whatever started the driver may have left descriptors open, such as a lock or a job server's pipe.
fn close_inherited_descriptors() {
    let entries = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        let _ = close(descriptor);
    }
}

fn has_news(lifeline: &UnixStream) -> bool {
    poll(&mut [PollFd::new(lifeline.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
}

struct Job {
    /// Also the id of the job's process group.
    main: Pid,
    events: Receiver<Event>,
    childless: bool,
    hurried: bool,
}

impl Job {
    /// The threads start first, so that a lack of them cannot leave a job unwatched.
    fn start(command: Command, orders: BufReader<UnixStream>) -> io::Result<Self> {
        let (sender, events) = channel();
        let (announce, started) = channel();
        watch(&sender, move |events| hear_driver(orders, events))?;
        watch(&sender, hear_signals)?;
        watch(&sender, move |events| reap_children(started.recv().ok()?, events))?;

        let mut child = command.to_std()?;
        child.stdin(match command.input {
            Input::Nothing => Stdio::null(),
            Input::File(file) => File::open(file)?.into(),
            Input::Bytes(bytes) => {
                let (reader, mut writer) = io::pipe()?;
                thread::Builder::new().spawn(move || writer.write_all(&bytes))?;
                reader.into()
            }
        });
        // In a group of its own, the job's `kill 0` spares the shim.
        signals::unblock_in_child(child.process_group(0));
        let main = Pid::from_raw(child.spawn()?.id().cast_signed());
        let _ = announce.send(main);
        Ok(Self { main, events, childless: false, hurried: false })
    }

    /// Waits for one event and says how it ends the job, if it does.
    fn next_event(&mut self, patience: Duration) -> Option<Exit> {
        match self.events.recv_timeout(patience) {
            Ok(Event::MainEnded { exit, childless }) => {
                self.childless = childless;
                Some(exit)
            }
            Ok(Event::Childless) => {
                self.childless = true;
                None
            }
            Ok(Event::Hurry) => {
                self.hurried = true;
                Some(Exit::Stopped)
            }
            Ok(Event::Signalled(signal)) => Some(Exit::Signal(signal as i32)),
            Ok(Event::Stop) | Err(RecvTimeoutError::Disconnected) => Some(Exit::Stopped),
            Err(RecvTimeoutError::Timeout) => None,
        }
    }

    fn is_gone(&self) -> bool {
        self.childless && killpg(self.main, None).is_err()
    }

    fn serve(&mut self) {
        while !self.is_gone() && self.next_event(Duration::MAX).is_none() {}
    }

    fn end(&mut self, grace: Duration) {
        let shim = getpid();
        let mut asked = HashSet::new();
        let began = Instant::now();
        while !self.is_gone() && !self.hurried && began.elapsed() < grace {
            // Each gets one TERM, as many take a second for "now". What a handler starts to clean up is left to
            // work, but an orphan that was born after the first round has nobody else to tell it.
            let first_round = asked.is_empty();
            let due = table::descendants(shim).into_iter().filter(|process| first_round || process.parent == shim);
            due.map(|process| process.pid).filter(|pid| asked.insert(*pid)).for_each(table::ask_to_end);
            if asked.is_empty() {
                asked.insert(self.main);
                table::ask_to_end(table::whole_group(self.main));
            }
            self.next_event(POLL);
        }
        let began = Instant::now();
        while !self.is_gone() && began.elapsed() < KILL_PATIENCE {
            table::force_to_end(table::whole_group(self.main));
            table::descendants(shim).iter().for_each(|process| table::force_to_end(process.pid));
            self.next_event(POLL);
        }
    }
}

fn watch(events: &Sender<Event>, watcher: impl FnOnce(Sender<Event>) -> Option<()> + Send + 'static) -> io::Result<()> {
    let events = events.clone();
    thread::Builder::new().spawn(move || watcher(events)).map(drop)
}

fn hear_driver(orders: BufReader<UnixStream>, events: Sender<Event>) -> Option<()> {
    for byte in orders.bytes().map_while(Result::ok) {
        events.send(if byte == HURRY { Event::Hurry } else { Event::Stop }).ok()?;
    }
    events.send(Event::Stop).ok()
}

fn hear_signals(events: Sender<Event>) -> Option<()> {
    events.send(Event::Signalled(SigSet::from_iter(ENDING_SIGNALS).wait().ok()?)).ok()
}

fn reap_children(main: Pid, events: Sender<Event>) -> Option<()> {
    loop {
        match signals::reap(0) {
            Ok(Some((pid, status))) if pid == main => {
                let childless = signals::reap(nix::libc::WNOHANG) == Err(Errno::ECHILD);
                events.send(Event::MainEnded { exit: status.into(), childless }).ok()?;
            }
            Ok(_) | Err(Errno::EINTR) => {}
            Err(_) => return events.send(Event::Childless).ok(),
        }
    }
}
