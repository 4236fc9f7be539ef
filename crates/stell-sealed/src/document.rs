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
    /// Reads at most `most` bytes. The error follows the document's name in a sentence.
    pub(crate) fn parse(bytes: &[u8], most: u64, limits: &Limits) -> Result<Self, String> {
        if bytes.len() as u64 > most {
            return Err(format!("is larger than {most} bytes"));
        }
        let text = str::from_utf8(bytes)
            .map_err(|error| format!("is not UTF-8, from byte {}", error.valid_up_to()))?;
        if text.starts_with('\u{feff}') {
            return Err("starts with a byte order mark, which JSON does not have".into());
        }
        if text.trim().is_empty() {
            return Err("is empty".into());
        }
        let whole = serde_json::from_str(text).map_err(|error| {
            let line = text.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
            let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
            match ["NaN", "Infinity"].iter().find(|word| rest.starts_with(**word)) {
                Some(word) => format!("has the non-finite number {word}, at line {}", error.line()),
                None => format!("is not JSON: {error}"),
            }
        })?;
        Reader { limits, nodes: 0 }.read(whole, 0)
    }
}

impl Reader<'_> {
    /// `depth` is the number of lists and objects around it.
    fn read(&mut self, raw: &RawValue, depth: u64) -> Result<Document, String> {
        let text = raw.get();
        // Its syntax has been checked, and nothing else is left to go wrong.
        let unpaired = |_| "has a string with half of a surrogate pair".to_owned();
        self.nodes += 1;
        if self.nodes > self.limits.nodes {
            return Err(format!("has more than {} nodes", self.limits.nodes));
        }
        Ok(match text.as_bytes()[0] {
            b'[' | b'{' if depth == self.limits.depth => {
                return Err(format!("has a depth of more than {depth}"));
            }
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(text).map_err(unpaired)?;
                Document::List(
                    items
                        .iter()
                        .map(|item| self.read(item, depth + 1))
                        .collect::<Result<_, _>>()?,
                )
            }
            b'{' => {
                let mut object = BTreeMap::new();
                for (key, value) in serde_json::Deserializer::from_str(text)
                    .deserialize_map(Members)
                    .map_err(unpaired)?
                {
                    if object.contains_key(&key) {
                        return Err(format!("has the duplicate key \"{}\"", shown(&key)));
                    }
                    object.insert(key, self.read(value, depth + 1)?);
                }
                Document::Object(object)
            }
            b'"' => Document::Text(serde_json::from_str(text).map_err(unpaired)?),
            b'-' | b'0'..=b'9' if text.contains(['.', 'e', 'E']) => match text.parse::<f64>() {
                Ok(number) if number.is_finite() => Document::Float(number.to_bits()),
                _ => {
                    return Err(format!(
                        "has the number {text:.40}, which is non-finite as a double"
                    ));
                }
            },
            _ => Document::Word(if text == "-0" { "0" } else { text }.into()),
        })
    }
}
