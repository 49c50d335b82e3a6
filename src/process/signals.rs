//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;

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

pub fn unblock_in_child(command: &mut std::process::Command) {
    // SAFETY: setting the mask is async-signal-safe and allocates nothing.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
}

/// Reaps any child; `None` if `flags` say not to wait and none has ended. nix's own loses a death by a real-time signal.
pub fn reap(flags: libc::c_int) -> nix::Result<Option<(Pid, ExitStatus)>> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &mut status, flags) })?;
    Ok((pid != 0).then(|| (Pid::from_raw(pid), std::os::unix::process::ExitStatusExt::from_raw(status))))
}
