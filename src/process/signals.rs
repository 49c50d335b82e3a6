//! Hearing signals, and the system calls about them that have no safe wrapper.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::process::ExitStatus;

use futures_util::future::select_all;
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};

/// Catches some signals from now on.
pub struct Listener(Vec<(Signal, tokio::signal::unix::Signal)>);

impl Listener {
    pub fn of(signals: impl IntoIterator<Item = Signal>) -> std::io::Result<Self> {
        let listen = |which| Ok((which, signal(SignalKind::from_raw(which as i32))?));
        signals.into_iter().map(listen).collect::<std::io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        let (_, index, _) = select_all(self.0.iter_mut().map(|(_, caught)| Box::pin(caught.recv()))).await;
        self.0[index].0
    }
}

/// Whether this process ignores `signal`, as it does SIGHUP under `nohup`. Ask before installing a handler.
pub fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: without a new action the call only fills `action`, for which all zeroes are valid too.
    unsafe {
        libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Undoes every inherited "ignore", which `exec` would hand on to the job. SIGPIPE is the standard library's affair.
pub fn stop_ignoring() {
    for signal in Signal::iterator().filter(|signal| *signal != Signal::SIGPIPE && is_ignored(*signal)) {
        // SAFETY: the default disposition runs no code of ours.
        unsafe { libc::signal(signal as i32, libc::SIG_DFL) };
    }
}

/// Reaps any child; `None` if none has ended. nix's own loses a death by a real-time signal.
pub fn reap() -> nix::Result<Option<(Pid, ExitStatus)>> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) })?;
    Ok((pid != 0).then(|| (Pid::from_raw(pid), std::os::unix::process::ExitStatusExt::from_raw(status))))
}
