//! Failures that come from outside the program. Misuse panics instead.

use std::fmt;
use std::sync::Arc;

/// A failure from outside the program: a file, the plugin, a setting or a device's memory.
///
/// The message names the cause and, where there is one, the fix.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// Where an [`Error`] came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The XLA plugin could not be found, installed or loaded.
    Plugin,
    /// A device could not compile or run a program.
    Device,
    /// An allocation did not fit in memory.
    Memory,
    /// An environment variable has a value that means nothing.
    Setting,
    /// Data does not fit the shape or the type asked of it.
    Data,
    /// A file could not be read or written, or is damaged or of another format.
    File,
    /// MPI could not be started, or another process has left the job.
    Process,
}

/// A result whose failure is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    /// Where the failure came from.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Prints the message, since this is what `unwrap` and a failing `main` show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns a failure into a panic at the caller's line that starts with the operation's name.
pub(crate) trait OrPanic<T> {
    #[track_caller]
    fn or_panic(self, name: &str) -> T;
}

impl<T, E: fmt::Display> OrPanic<T> for Result<T, E> {
    #[inline]
    fn or_panic(self, name: &str) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("{name}: {error}"),
        }
    }
}
