//! Where a command's input and output go.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// What to connect to one of a command's standard streams, as [`std::process::Stdio`].
#[derive(Debug)]
pub struct Stdio(Kind);

#[derive(Debug)]
enum Kind {
    Inherit,
    Null,
    Piped,
    Open(OwnedFd),
}

impl Stdio {
    /// The caller's own stream.
    pub const fn inherit() -> Self {
        Self(Kind::Inherit)
    }

    /// `/dev/null`.
    pub const fn null() -> Self {
        Self(Kind::Null)
    }

    /// A new pipe, whose other end is in the [`Child`](crate::Child).
    pub const fn piped() -> Self {
        Self(Kind::Piped)
    }

    /// The command's end and the caller's, for a stream that the command reads if `input` is set.
    pub(crate) fn open(&self, input: bool) -> io::Result<(Option<OwnedFd>, Option<OwnedFd>)> {
        // A copy is numbered above 2, so that putting one stream in place cannot overwrite another.
        let copy = |fd: &dyn AsFd| fd.as_fd().try_clone_to_owned().map(Some);
        Ok(match &self.0 {
            Kind::Inherit => (None, None),
            Kind::Null => {
                (copy(&File::options().read(input).write(!input).open("/dev/null")?)?, None)
            }
            Kind::Open(fd) => (copy(fd)?, None),
            Kind::Piped => match io::pipe()? {
                (reader, writer) if input => (copy(&reader)?, Some(writer.into())),
                (reader, writer) => (copy(&writer)?, Some(reader.into())),
            },
        })
    }
}

impl From<OwnedFd> for Stdio {
    fn from(fd: OwnedFd) -> Self {
        Self(Kind::Open(fd))
    }
}

impl From<File> for Stdio {
    fn from(file: File) -> Self {
        Self(Kind::Open(file.into()))
    }
}
