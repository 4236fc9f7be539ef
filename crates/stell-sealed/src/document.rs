//! Reads JSON strictly, and keeps what `serde_json::Value` would lose: big integers and repeated keys.

use std::collections::BTreeMap;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use stell_base::text::shown;

use crate::Limits;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Document {
    /// `null`, `true`, `false`, or an integer of any size, as it is written.
    Word(String),
    /// The bits of a double, so that `-0.0` is not `0.0`.
    Float(u64),
    Text(String),
    List(Vec<Document>),
    /// In the order of code points, which is that of UTF-8 bytes.
    Object(BTreeMap<String, Document>),
}

/// What is wrong with a document. Its text follows the document's name in a sentence.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("is larger than {0} bytes")]
    TooLarge(u64),
    #[error("is not UTF-8, from byte {}", .0.valid_up_to())]
    NotUtf8(#[source] std::str::Utf8Error),
    #[error("starts with a byte order mark, which JSON does not have")]
    ByteOrderMark,
    #[error("is empty")]
    Empty,
    #[error("has the non-finite number {word}, at line {line}")]
    NonFinite { word: &'static str, line: usize },
    #[error("is not JSON: {0}")]
    NotJson(#[source] serde_json::Error),
    #[error("has a string with half of a surrogate pair")]
    LoneSurrogate(#[source] serde_json::Error),
    #[error("has more than {0} nodes")]
    TooManyNodes(u64),
    #[error("has a depth of more than {0}")]
    TooDeep(u64),
    #[error("has the duplicate key \"{}\"", shown(.0))]
    DuplicateKey(String),
    #[error("has the number {0:.40}, which is non-finite as a double")]
    Overflow(String),
    #[error("does not fit its schema: {:.300}", shown(.0))]
    Schema(String),
    #[error("would take {length} bytes when formatted, and the most is {most}")]
    TooLargeFormatted { length: u64, most: u64 },
    #[error("has another value than the input")]
    OtherValue,
    #[error("is not formatted as it must be")]
    Misformatted,
}

/// An object's members, repeats included.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

struct Reader<'a> {
    limits: &'a Limits,
    nodes: u64,
}

impl Document {
    /// Reads at most `most` bytes.
    pub(crate) fn parse(bytes: &[u8], most: u64, limits: &Limits) -> Result<Self, Flaw> {
        if bytes.len() as u64 > most {
            return Err(Flaw::TooLarge(most));
        }
        let text = str::from_utf8(bytes).map_err(Flaw::NotUtf8)?;
        if text.starts_with('\u{feff}') {
            return Err(Flaw::ByteOrderMark);
        }
        if text.trim().is_empty() {
            return Err(Flaw::Empty);
        }
        let whole = serde_json::from_str(text).map_err(|error| syntax_flaw(text, error))?;
        Reader { limits, nodes: 0 }.read(whole, 0)
    }
}

/// Python writes `NaN` and `Infinity` into JSON, so those get a message of their own.
fn syntax_flaw(text: &str, error: serde_json::Error) -> Flaw {
    let line = text.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
    match ["NaN", "Infinity"].into_iter().find(|word| rest.starts_with(word)) {
        Some(word) => Flaw::NonFinite { word, line: error.line() },
        None => Flaw::NotJson(error),
    }
}

impl Reader<'_> {
    /// `depth` is the number of lists and objects around it.
    fn read(&mut self, raw: &RawValue, depth: u64) -> Result<Document, Flaw> {
        self.nodes += 1;
        if self.nodes > self.limits.nodes {
            return Err(Flaw::TooManyNodes(self.limits.nodes));
        }
        // A raw value's syntax has been checked. All that can still fail to parse is a string
        // with a lone surrogate.
        let text = raw.get();
        match text.as_bytes()[0] {
            b'[' | b'{' if depth == self.limits.depth => Err(Flaw::TooDeep(depth)),
            b'[' => {
                let items: Vec<&RawValue> =
                    serde_json::from_str(text).map_err(Flaw::LoneSurrogate)?;
                let mut list = Vec::new();
                for item in items {
                    list.push(self.read(item, depth + 1)?);
                }
                Ok(Document::List(list))
            }
            b'{' => {
                let members = serde_json::Deserializer::from_str(text)
                    .deserialize_map(Members)
                    .map_err(Flaw::LoneSurrogate)?;
                let mut object = BTreeMap::new();
                for (key, value) in members {
                    if object.contains_key(&key) {
                        return Err(Flaw::DuplicateKey(key));
                    }
                    object.insert(key, self.read(value, depth + 1)?);
                }
                Ok(Document::Object(object))
            }
            b'"' => serde_json::from_str(text).map(Document::Text).map_err(Flaw::LoneSurrogate),
            b'-' | b'0'..=b'9' if text.contains(['.', 'e', 'E']) => match text.parse::<f64>() {
                Ok(number) if number.is_finite() => Ok(Document::Float(number.to_bits())),
                _ => Err(Flaw::Overflow(text.into())),
            },
            // Python reads the integer `-0` as 0.
            _ if text == "-0" => Ok(Document::Word("0".into())),
            _ => Ok(Document::Word(text.into())),
        }
    }
}
