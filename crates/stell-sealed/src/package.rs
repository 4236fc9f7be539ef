//! A package as it is offered for review: the bundled one, or a folder's.

use std::path::Path;

use stell_base::text::shown;
use stell_base::{Error, Result};

use crate::Spec;
use crate::spec::{JSON_FORMAT, SPEC_FILE};
use crate::tree::{self, Files};

pub(crate) const MAIN: &str = "main.py";
const MOST_FILES: usize = 64;
const MOST_BYTES: u64 = 1 << 20;

/// A package's files, and what they say.
#[derive(Debug, Clone)]
pub struct Package {
    /// Its `tool.yaml`.
    pub spec: Spec,
    /// Every file.
    pub files: Files,
}

impl Package {
    /// The package that stell has under `name`, if any.
    pub fn bundled(name: &str) -> Option<Self> {
        let files = [
            (SPEC_FILE.into(), include_bytes!("../json-format/tool.yaml").into()),
            (MAIN.into(), include_bytes!("../json-format/main.py").into()),
        ];
        (name == JSON_FORMAT)
            .then(|| Self::new(files.into()).expect("the bundled package is sound"))
    }

    /// The package in `folder`, without its hidden files and `__pycache__`.
    pub fn load(folder: &Path) -> Result<Self> {
        let too_big = || {
            Error::new("the package is too large to review")
                .with_hint("keep to 64 files and 1 MiB, in a folder of their own")
        };
        let (mut files, mut room) = (Files::new(), MOST_BYTES);
        tree::walk(
            folder,
            |name| name.starts_with('.') || name == "__pycache__",
            &mut |name, file| {
                let bytes = tree::read(file, room).map_err(|error| {
                    Error::new(format!("cannot read {}: {error}", shown(&name)))
                })?;
                room = room
                    .checked_sub(bytes.len() as u64)
                    .filter(|_| files.len() < MOST_FILES)
                    .ok_or_else(too_big)?;
                if name != SPEC_FILE && (bytes.contains(&0) || str::from_utf8(&bytes).is_err()) {
                    return Err(Error::new(format!("{} is not UTF-8 text", shown(name)))
                        .with_hint("a package holds only what a person can read"));
                }
                files.insert(name, bytes);
                Ok(())
            },
        )?;
        let package = Self::new(files)?;
        if package.spec.name == JSON_FORMAT {
            return Err(Error::new(format!("the name {JSON_FORMAT} is reserved"))
                .with_hint("give the package another name in tool.yaml"));
        }
        Ok(package)
    }

    fn new(files: Files) -> Result<Self> {
        if let Some(name) = [SPEC_FILE, MAIN].iter().find(|name| !files.contains_key(**name)) {
            return Err(Error::new(format!("the package has no {name}"))
                .with_hint("a package is a folder with tool.yaml and main.py"));
        }
        Ok(Self { spec: Spec::parse(&files[SPEC_FILE])?, files })
    }
}
