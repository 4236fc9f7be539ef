//! What can be wrong with a piece of evidence.

use std::io;

use stell_base::RunId;
use stell_base::text::shown;

/// The result of checking some evidence.
pub(crate) type Checked<T = ()> = Result<T, Flaw>;

/// What is wrong with a piece of evidence. Its text speaks of "it": the caller names the piece.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's text says what it is")]
pub enum Flaw {
    // Where another flaw is.
    #[error("the head: {0}")]
    InHead(#[source] Box<Flaw>),
    #[error("the last entry: {0}")]
    InLastEntry(#[source] Box<Flaw>),
    #[error("run {run}: {source}")]
    InRun { run: RunId, source: Box<Flaw> },
    #[error("run {run}, which has no entry yet: {source}")]
    InPendingRun { run: RunId, source: Box<Flaw> },
    #[error("event {seq}: {source}")]
    InEvent { seq: u64, source: Box<Flaw> },
    #[error("its receipt: {0}")]
    InReceipt(#[source] Box<Flaw>),

    // It cannot be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Something that the check needs has failed.
    #[error(transparent)]
    Unchecked(#[from] stell_base::Error),
    #[error("it is malformed: {}", without_position(.0))]
    Malformed(#[source] serde_json::Error),
    /// It is malformed in the way that a power cut leaves a file.
    #[error("it is malformed: {}", without_position(.0))]
    CutShort(#[source] serde_json::Error),
    #[error("it is malformed: a field is not Base64")]
    NotBase64(#[source] base64::DecodeError),
    #[error("its {field} `{}` is unknown to this stell", shown(found))]
    Unknown { field: &'static str, found: String },
    #[error("its schema {0} is unknown to this stell")]
    UnknownSchema(u32),
    #[error("its schema {schema} is below --min-schema {floor}")]
    SchemaTooLow { schema: u32, floor: u32 },

    // Signatures.
    #[error("the environment's key is missing")]
    KeyMissing,
    #[error("the signed head is missing")]
    HeadMissing,
    #[error("its signature is not the environment's")]
    ForeignSignature,
    #[error("it does not have two signatures")]
    NotTwoSignatures,
    #[error("the {role}'s signature does not hold")]
    BadSignature { role: &'static str },
    #[error("it is not signed by the key {0}")]
    NotSignedBy(String),

    // The chain.
    #[error("it has been edited")]
    Edited,
    #[error("entry {0} is in its place")]
    Displaced(u64),
    #[error("it does not follow the entry before")]
    EntryUnchained,
    #[error("its end is not the one that was signed")]
    UnsignedEnd,
    #[error("it is not what the head was signed for; an earlier one may be changed too")]
    NotSignedHead,
    #[error("it is not the expected head; an earlier one may be changed too")]
    NotExpectedHead,
    #[error("it is missing: the signed head counts {0} entries")]
    ShortOfSignedHead(u64),
    #[error("it is missing: the expected head counts {0} entries")]
    ShortOfExpectedHead(u64),
    /// It holds the `reason` of the `ledger.resumed` event.
    #[error(
        "it was added after a power cut or an edit ({}), so earlier entries may be changed or missing",
        shown(.0)
    )]
    Resumed(String),

    // What an entry cites.
    #[error("it does not follow the one before")]
    EventUnchained,
    #[error("its events are missing")]
    EventsMissing,
    #[error("its events differ from the entry")]
    EventsDiffer,
    #[error("its events are another run's")]
    EventsOfAnotherRun,
    #[error("it is another run's")]
    OfAnotherRun,
    #[error("its manifest's digest is malformed")]
    BadManifestDigest,
    #[error("its {0} has been changed")]
    FileChanged(&'static str),
    #[error("its {0} is missing")]
    FileMissing(&'static str),
}

impl Flaw {
    /// That of a whole file, `json`, which has failed to parse with `error`.
    pub(crate) fn of_json(json: &[u8], error: serde_json::Error) -> Self {
        if error.is_eof() || has_hole(json) {
            Self::CutShort(error)
        } else {
            Self::Malformed(error)
        }
    }

    /// Whether the data may simply never have reached the disk. Anyone can make it look so, so
    /// this must never be a reason to trust anything.
    pub(crate) fn is_lost_write(&self) -> bool {
        match self {
            Self::CutShort(_) => true,
            Self::Io(error) => error.kind() == io::ErrorKind::NotFound,
            Self::InHead(inner) | Self::InEvent { source: inner, .. } => inner.is_lost_write(),
            _ => false,
        }
    }
}

/// Whether `text` has a zero byte. No evidence does, but after a power cut a file can have its new
/// size and not its new data, which then reads as zeros.
pub(crate) fn has_hole(text: &[u8]) -> bool {
    memchr::memchr(0, text).is_some()
}

/// A position within one line of a file, or within a decoded payload, would only mislead.
fn without_position(error: &serde_json::Error) -> String {
    let text = shown(error.to_string());
    let position = format!(" at line {} column {}", error.line(), error.column());
    text.strip_suffix(&position).unwrap_or(&text).to_owned()
}
