//! A child's two output pipes.

use std::os::fd::AsFd;
use std::pin::pin;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, ChildStderr, ChildStdout};

use super::Pipe;

const CHUNK: usize = 64 << 10;
/// More than a pipe holds. Anything beyond it comes from a writer that is not the child.
const MOST_BUFFERED: usize = 2 << 20;

pub struct Pipes {
    out: Reader<ChildStdout>,
    err: Reader<ChildStderr>,
}

impl Pipes {
    pub fn of(child: &mut Child) -> Self {
        Self { out: Reader::new(child.stdout.take()), err: Reader::new(child.stderr.take()) }
    }

    /// Hands output to `sink` until `event` happens.
    pub async fn pump_until<T>(&mut self, event: impl Future<Output = T>, sink: &mut impl FnMut(Pipe, &[u8])) -> T {
        let mut event = pin!(event);
        loop {
            tokio::select! {
                outcome = &mut event => return outcome,
                bytes = self.out.next() => sink(Pipe::Out, bytes),
                bytes = self.err.next() => sink(Pipe::Err, bytes),
            }
            // A flooded pipe is always ready.
            tokio::task::yield_now().await;
        }
    }

    /// Hands over what is in the pipes now. It does not wait for end of file, which a stranger may hold off.
    pub fn drain(&mut self, sink: &mut impl FnMut(Pipe, &[u8])) {
        self.out.drain(|bytes| sink(Pipe::Out, bytes));
        self.err.drain(|bytes| sink(Pipe::Err, bytes));
    }
}

struct Reader<R> {
    /// `None` after end of file.
    pipe: Option<R>,
    buffer: Vec<u8>,
}

impl<R: AsyncRead + AsFd + Unpin> Reader<R> {
    fn new(pipe: Option<R>) -> Self {
        Self { pipe, buffer: Vec::with_capacity(CHUNK) }
    }

    /// Never ready once the pipe has ended.
    async fn next(&mut self) -> &[u8] {
        self.buffer.clear();
        if let Some(pipe) = &mut self.pipe
            && let Ok(1..) = pipe.read_buf(&mut self.buffer).await
        {
            return &self.buffer;
        }
        self.pipe = None;
        std::future::pending().await
    }

    /// Asks the system itself: tokio may not have heard yet that the pipe is readable.
    fn drain(&mut self, mut sink: impl FnMut(&[u8])) {
        let Some(pipe) = &self.pipe else { return };
        let mut buffer = [0; 8 << 10];
        let mut total = 0;
        while total < MOST_BUFFERED
            && let Ok(length @ 1..) = nix::unistd::read(pipe, &mut buffer)
        {
            sink(&buffer[..length]);
            total += length;
        }
    }
}
