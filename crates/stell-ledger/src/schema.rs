//! The version that every piece of evidence carries.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::flaw::{Checked, Flaw};

/// The one that is written, and the only one there is to read.
pub(crate) const SCHEMA: u32 = 1;
/// What the first line of a chain has in place of the digest of the line before.
pub(crate) const GENESIS: &str = "genesis";

/// Accepts a known schema that is at least `floor`.
pub(crate) fn check(schema: u32, floor: u32) -> Checked {
    match schema {
        SCHEMA if schema >= floor => Ok(()),
        SCHEMA => Err(Flaw::SchemaTooLow { schema, floor }),
        _ => Err(Flaw::UnknownSchema(schema)),
    }
}

/// Reads a record of the format `name`. The name and the version are checked before anything else.
pub(crate) fn parse<T: DeserializeOwned>(json: &[u8], name: &str, floor: u32) -> Checked<T> {
    #[derive(Deserialize)]
    struct Label {
        format: String,
        schema: u32,
    }
    let Label { format, schema } =
        serde_json::from_slice(json).map_err(|error| Flaw::of_json(json, error))?;
    if format != name {
        return Err(Flaw::Unknown { field: "format", found: format });
    }
    check(schema, floor)?;
    serde_json::from_slice(json).map_err(Flaw::Malformed)
}

/// Makes a field that may be null one that must be there.
pub(crate) fn required<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    T::deserialize(from)
}

pub(crate) fn is_digest(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
