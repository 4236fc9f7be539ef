//! Git's files as they are, as they were, or as they would be.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use stell_base::paths::read_bounded;

use super::error::RefError;

/// Says where the content of each of git's files is found, or `None` if that file is missing.
pub type View<'a> = &'a dyn Fn(&Path) -> Option<PathBuf>;

/// The view in which every file is where it is.
pub fn as_it_is(path: &Path) -> Option<PathBuf> {
    Some(path.into())
}

/// The content of `path` in `view`, or `None` if no file is there.
pub fn read(view: View, path: &Path, limit: u64) -> Result<Option<Vec<u8>>, RefError> {
    let Some(source) = view(path) else { return Ok(None) };
    match read_bounded(&source, limit) {
        Ok(content) => Ok(Some(content)),
        Err(error) if is_missing(&error) || source.is_dir() => Ok(None),
        Err(error) => Err(RefError::unreadable(path, error)),
    }
}

/// Whether `error` says that there is nothing at a path.
pub fn is_missing(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename
    )
}
