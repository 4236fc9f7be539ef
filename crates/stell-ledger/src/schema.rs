//! The version that every piece of evidence carries.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use stell_base::text::shown;

/// The one that is written, and the only one there is to read.
pub(crate) const SCHEMA: u32 = 1;
/// What the first line of a chain has in place of the digest of the line before.
pub(crate) const GENESIS: &str = "genesis";

/// A cause in words. The caller knows what it is about.
pub(crate) type Verdict<T = ()> = Result<T, String>;

pub(crate) fn ensure(holds: bool, otherwise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

pub(crate) fn check(schema: u32, floor: u32) -> Verdict {
    match schema {
        SCHEMA if schema >= floor => Ok(()),
        SCHEMA => Err(format!("its schema {schema} is below --min-schema {floor}")),
        _ => Err(format!("its schema {schema} is unknown to this stell")),
    }
}

/// Reads a record of the format `name`. The name and the version are settled before anything else.
pub(crate) fn parse<T: DeserializeOwned>(json: &[u8], name: &str, floor: u32) -> Verdict<T> {
    #[derive(Deserialize)]
    struct Label {
        format: String,
        schema: u32,
    }
    let Label { format, schema } = serde_json::from_slice(json).map_err(malformed)?;
    if format != name {
        return Err(format!("its format `{}` is unknown to this stell", shown(format)));
    }
    check(schema, floor)?;
    serde_json::from_slice(json).map_err(malformed)
}

pub(crate) fn malformed(error: serde_json::Error) -> String {
    let text = shown(error.to_string());
    format!("it is malformed: {}", text.split(" at line ").next().unwrap_or_default())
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
