//! The lines of a journal file. `docs/undo.md` describes the format.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use stell_base::RunId;
use stell_base::paths::{bytes, from_bytes};
use stell_base::state::now_ms;
use stell_plan::{Denied, Guarantees};

pub(crate) const VERSION: u32 = 1;

/// A path or a link's text. It is stored as a string, or as an array of bytes if it is not UTF-8.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text(pub PathBuf);

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0.to_str() {
            Some(text) => to.serialize_str(text),
            None => to.serialize_bytes(bytes(&self.0)),
        }
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Stored {
            Text(PathBuf),
            Bytes(Vec<u8>),
        }
        Ok(Self(match Stored::deserialize(from)? {
            Stored::Text(path) => path,
            Stored::Bytes(raw) => from_bytes(&raw).into(),
        }))
    }
}

/// What can be at a path.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Nothing.
    #[default]
    Missing,
    /// A regular file.
    File,
    /// A folder. Its entries are paths of their own.
    Folder,
    /// A symbolic link.
    Link,
    /// A named pipe.
    Pipe,
    /// A socket, or a device.
    Socket,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// One path at one time.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// What is there.
    pub kind: Kind,
    /// Its permission bits.
    #[serde(skip_serializing_if = "is_default")]
    pub mode: u32,
    /// A file's length.
    #[serde(skip_serializing_if = "is_default")]
    pub size: u64,
    /// A link's text.
    #[serde(skip_serializing_if = "is_default")]
    pub target: Text,
    /// The SHA-256 of a file's content, or for git's index of what is staged in it.
    #[serde(skip_serializing_if = "is_default")]
    pub digest: Option<String>,
    /// The number under which a file's old content is kept.
    #[serde(skip_serializing_if = "is_default")]
    pub content: Option<u32>,
    /// What is restored with the content, and never compared.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) inode: Inode,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Inode {
    pub id: (u64, u64),
    pub links: u64,
    pub owner: (u32, u32),
    pub modified: (i64, i64),
    #[serde(skip)]
    pub changed: (i64, i64),
}

/// The first line.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Header {
    pub(crate) version: u32,
    /// The run.
    pub id: RunId,
    /// When it started, in milliseconds since 1970.
    pub started_ms: u64,
    /// The project.
    pub root: Text,
    /// The command, escaped for display.
    pub command: Vec<String>,
    /// The run that this one undid.
    pub undoes: Option<RunId>,
    /// The staged run whose changes this one applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applies: Option<RunId>,
    /// How firmly each guarantee held.
    pub guarantees: Guarantees,
    /// How many variables were kept from the command.
    pub dropped_variables: usize,
    /// The git folders of the repositories that were there at the start.
    pub git_dirs: Vec<Text>,
}

impl Header {
    /// The header of a run that starts now.
    pub fn new(id: RunId, root: &Path, command: Vec<String>) -> Self {
        Self {
            version: VERSION,
            id,
            started_ms: now_ms(),
            root: Text(root.into()),
            command,
            undoes: None,
            applies: None,
            guarantees: Guarantees::default(),
            dropped_variables: 0,
            git_dirs: Vec::new(),
        }
    }
}

/// The last line. Its strings are escaped for display.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    /// When the run ended, in milliseconds since 1970.
    pub ended_ms: u64,
    /// What `stell run` exits with for it. `None` if stell was killed.
    pub exit_code: Option<u8>,
    /// How many paths changed, git's own aside. A folder counts if nothing in it does.
    pub files_changed: usize,
    /// How many of git's own files changed.
    pub git_files_changed: usize,
    /// The bytes of old content that are kept.
    pub kept_bytes: u64,
    /// What was refused.
    pub denials: Vec<Denied>,
    /// What was written to the private home, up to a bound.
    pub private_home: Vec<String>,
    /// What the checks at the end of the run found.
    pub findings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Line {
    Start(Header),
    /// A path is about to change for the first time.
    Before(Text, State),
    /// Someone outside the run changed this path too.
    Foreign(Text),
    /// Changes in this build folder are not kept.
    LeftOut(Text),
    /// Init has seen the last of the run's processes die.
    Stopped,
    /// A path ended up different.
    After(Text, State),
    End(Ending),
}

/// One path that a run changed.
#[derive(Debug, Clone)]
pub struct Change {
    /// The path.
    pub path: PathBuf,
    /// How it was.
    pub before: State,
    /// How the run left it.
    pub after: State,
    /// Whether someone outside changed it during the run as well.
    pub foreign: bool,
    /// Whether it is one of git's own files.
    pub in_git: bool,
}

impl Change {
    /// A word for what happened.
    pub fn verb(&self) -> &'static str {
        match (self.before.kind, self.after.kind) {
            (Kind::Missing, _) => "added",
            (_, Kind::Missing) => "deleted",
            _ => "modified",
        }
    }
}
