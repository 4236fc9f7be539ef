//! What differs between systems, for the parts of stell that work on all of them. Windows has no
//! modes, owners or inode numbers to go by, so there these change nothing and tell nothing apart.

pub use this::*;

#[cfg(unix)]
mod this {
    use std::fs::{File, Permissions};
    use std::io;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::PermissionsExt;
    pub use std::os::unix::fs::{DirBuilderExt, FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
    use std::path::Path;

    pub use rustix::fs::FileType;
    use rustix::fs::{Mode, OFlags};

    /// The effective user id.
    pub fn user() -> u32 {
        rustix::process::geteuid().as_raw()
    }

    /// The effective group id.
    pub fn group() -> u32 {
        rustix::process::getegid().as_raw()
    }

    /// A path from raw bytes, as git and the kernel store them.
    pub fn from_bytes(bytes: &[u8]) -> &Path {
        Path::new(std::ffi::OsStr::from_bytes(bytes))
    }

    /// What kind of file it is.
    pub fn kind_of(found: &std::fs::Metadata) -> FileType {
        FileType::from_raw_mode(found.mode() as _)
    }

    /// Opens for reading, without waiting for the other end of a pipe.
    pub fn open_without_waiting(path: &Path) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
    }

    /// Sets the permission bits.
    pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
        std::fs::set_permissions(path, Permissions::from_mode(mode))
    }

    /// Whether a process has this id.
    pub fn is_running(process: i32) -> bool {
        let pid = rustix::process::Pid::from_raw(process.max(0));
        pid.is_some_and(|pid| {
            rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH)
        })
    }

    /// This machine's name.
    pub fn host_name() -> String {
        rustix::system::uname().nodename().to_string_lossy().into()
    }
}

#[cfg(windows)]
#[expect(missing_docs, reason = "each stands in for the Unix item of its name")]
mod this {
    use std::fs::{DirBuilder, File, Metadata, OpenOptions};
    use std::io::{self, Read, Seek, SeekFrom, Write};
    use std::path::Path;

    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum FileType {
        Directory,
        RegularFile,
        Symlink,
        Socket,
        Unknown,
    }

    pub trait DirBuilderExt {
        fn mode(&mut self, _: u32) -> &mut Self {
            self
        }
    }

    pub trait OpenOptionsExt {
        fn mode(&mut self, _: u32) -> &mut Self {
            self
        }
    }

    pub trait FileTypeExt {
        fn is_socket(&self) -> bool {
            false
        }
    }

    macro_rules! constant {
        ($($name:ident: $kind:ty = $value:expr),+) => { $(fn $name(&self) -> $kind { $value })+ };
    }

    pub trait MetadataExt {
        constant!(uid: u32 = 1, mode: u32 = 0o700, nlink: u64 = 1, dev: u64 = 0, ino: u64 = 0);
        constant!(ctime: i64 = 0, ctime_nsec: i64 = 0);
    }

    pub trait FileExt {
        fn at(&self, offset: u64) -> io::Result<&File>;

        fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
            self.at(offset)?.read(buffer)
        }

        fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
            let mut file = self.at(0)?;
            self.at(offset)?.read_exact(buffer).and(file.rewind())
        }

        fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
            self.at(offset)?.write_all(bytes)
        }
    }

    impl DirBuilderExt for DirBuilder {}
    impl OpenOptionsExt for OpenOptions {}
    impl FileTypeExt for std::fs::FileType {}
    impl MetadataExt for Metadata {}

    impl FileExt for File {
        fn at(&self, offset: u64) -> io::Result<&File> {
            let mut file = self;
            file.seek(SeekFrom::Start(offset)).map(|_| file)
        }
    }

    pub fn user() -> u32 {
        1
    }

    pub fn group() -> u32 {
        user()
    }

    pub fn from_bytes(bytes: &[u8]) -> &Path {
        Path::new(bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()))
    }

    pub fn kind_of(found: &Metadata) -> FileType {
        match found.file_type() {
            kind if kind.is_symlink() => FileType::Symlink,
            kind if kind.is_dir() => FileType::Directory,
            kind if kind.is_file() => FileType::RegularFile,
            _ => FileType::Unknown,
        }
    }

    pub fn open_without_waiting(path: &Path) -> io::Result<File> {
        File::open(path)
    }

    pub fn set_mode(_: &Path, _: u32) -> io::Result<()> {
        Ok(())
    }

    pub fn is_running(_: i32) -> bool {
        true
    }

    pub fn host_name() -> String {
        String::new()
    }
}
