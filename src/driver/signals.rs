//! Interrupts: the first stops every job with a grace, and the second skips the grace.

use futures_util::future::select_all;
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::problem::{Problem, Result};
use crate::process::{Supervisor, is_ignored};

pub struct Interrupt {
    pub stop: CancellationToken,
    pub supervisor: Supervisor,
}

impl Interrupt {
    /// Listens from now on. Call it inside a `LocalSet`.
    pub fn listen(supervisor: Supervisor) -> Result<Self> {
        let under_nohup = is_ignored(Signal::SIGHUP);
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()]
            .into_iter()
            .chain((!under_nohup).then(SignalKind::hangup));
        let mut signals = kinds.map(signal).collect::<Result<Vec<_>, _>>().map_err(Problem::new)?;
        let interrupt = Self { stop: CancellationToken::new(), supervisor };
        let (stop, supervisor) = (interrupt.stop.clone(), interrupt.supervisor.clone());
        tokio::task::spawn_local(async move {
            loop {
                select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
                if stop.is_cancelled() {
                    supervisor.hurry();
                }
                stop.cancel();
            }
        });
        Ok(interrupt)
    }
}
