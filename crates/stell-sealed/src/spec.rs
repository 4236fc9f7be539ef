//! A package's `tool.yaml`, and the checks that it implies on inputs and outputs.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use stell_base::text::shown;
use stell_base::units::{parse_duration, parse_size};
use stell_base::yaml::{self, or_empty, reject};
use stell_base::{Error, Result};

use crate::document::Document;
use crate::format::formatted;

pub(crate) const SPEC_FILE: &str = "tool.yaml";
/// The bundled package.
pub(crate) const JSON_FORMAT: &str = "json-format";

/// What a package says of itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    /// Its name.
    pub name: String,
    /// Its version.
    pub version: u32,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its input.
    pub input_schema: Value,
    /// That of its output.
    pub output_schema: Value,
    /// Its bounds.
    pub limits: Limits,
}

/// The bounds of a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Of the input file.
    pub input_bytes: u64,
    /// Of the output file.
    pub output_bytes: u64,
    /// Lists and objects within each other, in either.
    pub depth: u64,
    /// Values, in either.
    pub nodes: u64,
    /// Processor time.
    pub cpu_seconds: u64,
    /// Address space.
    pub memory_bytes: u64,
    /// From admission to adoption.
    pub wall_ms: u64,
}

impl Limits {
    /// Those of a package that names none.
    pub const USUAL: Self = Self { input_bytes: 32 << 10, depth: 32, nodes: 4096, ..Self::MOST };
    /// The most that a package may name.
    pub const MOST: Self = Self {
        input_bytes: 1 << 20,
        output_bytes: 64 << 10,
        depth: 64,
        nodes: 100_000,
        cpu_seconds: 2,
        memory_bytes: 128 << 20,
        wall_ms: 10_000,
    };
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(deserialize_with = "name")]
    name: String,
    #[serde(deserialize_with = "version")]
    version: u32,
    #[serde(default, deserialize_with = "or_empty")]
    description: String,
    input_schema: Value,
    output_schema: Value,
    #[serde(default, deserialize_with = "or_empty")]
    limits: Written,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    #[serde(deserialize_with = "size")]
    input: Option<u64>,
    #[serde(deserialize_with = "size")]
    output: Option<u64>,
    depth: Option<u64>,
    nodes: Option<u64>,
    #[serde(deserialize_with = "time")]
    cpu: Option<Duration>,
    #[serde(deserialize_with = "size")]
    memory: Option<u64>,
    #[serde(deserialize_with = "time")]
    wall: Option<Duration>,
}

fn name<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let name = String::deserialize(from)?;
    let plain =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte);
    if name.len() <= 64
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.bytes().all(plain)
    {
        return Ok(name);
    }
    let error = Error::new(format!("`{:.70}` is not a package's name", shown(name)));
    Err(reject(
        error.with_hint(
            "use up to 64 lower-case letters, digits, `-` and `_`, starting with a letter",
        ),
    ))
}

fn version<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    let text = String::deserialize(from)?;
    text.parse().ok().filter(|&number| number > 0).ok_or_else(|| {
        let error = Error::new(format!("`{:.70}` is not a package's version", shown(text)));
        reject(error.with_hint("use a whole number from 1, and raise it with each change"))
    })
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    parse_size(&String::deserialize(from)?).map(Some).map_err(reject)
}

fn time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    parse_duration(&String::deserialize(from)?).map(Some).map_err(reject)
}

impl Written {
    fn resolve(&self) -> Result<Limits> {
        if self.cpu.is_some_and(|time| time.subsec_nanos() != 0) {
            return Err(Error::new(format!("{SPEC_FILE}: limits.cpu is not whole seconds"))
                .with_hint("write 1s or 2s"));
        }
        let pick = |key: &str, unit: &str, written: Option<u64>, field: fn(&Limits) -> u64| {
            let (value, most) = (written.unwrap_or(field(&Limits::USUAL)), field(&Limits::MOST));
            (1..=most).contains(&value).then_some(value).ok_or_else(|| {
                Error::new(format!("{SPEC_FILE}: limits.{key} must be from 1 to {most}{unit}"))
                    .with_hint("no package gets more than the sealed profile has")
            })
        };
        Ok(Limits {
            input_bytes: pick("input", " bytes", self.input, |it| it.input_bytes)?,
            output_bytes: pick("output", " bytes", self.output, |it| it.output_bytes)?,
            depth: pick("depth", "", self.depth, |it| it.depth)?,
            nodes: pick("nodes", "", self.nodes, |it| it.nodes)?,
            cpu_seconds: pick("cpu", " s", self.cpu.map(|time| time.as_secs()), |it| {
                it.cpu_seconds
            })?,
            memory_bytes: pick("memory", " bytes", self.memory, |it| it.memory_bytes)?,
            wall_ms: pick("wall", " ms", self.wall.map(|time| time.as_millis() as u64), |it| {
                it.wall_ms
            })?,
        })
    }
}

impl Spec {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        let empty = || {
            Error::new(format!("{SPEC_FILE} is empty"))
                .with_hint("give it a name, a version, an input_schema and an output_schema")
        };
        let file: File =
            yaml::parse(&yaml::decode(bytes, SPEC_FILE)?, SPEC_FILE)?.ok_or_else(empty)?;
        for (key, schema) in
            [("input_schema", &file.input_schema), ("output_schema", &file.output_schema)]
        {
            jsonschema::validator_for(schema).map_err(|error| {
                Error::new(format!(
                    "{SPEC_FILE}: {key} is not a usable JSON Schema: {:.200}",
                    shown(error.to_string())
                ))
                .with_hint("`{}` accepts any JSON; a $ref can only lead within the schema")
            })?;
        }
        let File { name, version, description, input_schema, output_schema, limits } = file;
        Ok(Self {
            name,
            version,
            description,
            input_schema,
            output_schema,
            limits: limits.resolve()?,
        })
    }

    /// Why `input` is not admitted.
    pub(crate) fn check_input(&self, input: &[u8]) -> Result<(), String> {
        let check = || {
            let document = Document::parse(input, self.limits.input_bytes, &self.limits)?;
            fits(input, &self.input_schema)?;
            match (self.name == JSON_FORMAT).then(|| formatted(&document).len() as u64) {
                Some(length) if length > self.limits.output_bytes => Err(format!(
                    "would take {length} bytes when formatted, and the most is {}",
                    self.limits.output_bytes
                )),
                _ => Ok(()),
            }
        };
        check().map_err(|cause: String| format!("the input {cause}"))
    }

    /// Why `output` is not adopted as the result for `input`.
    pub fn check_output(&self, input: &[u8], output: &[u8]) -> Result<(), String> {
        let check = || {
            let document = Document::parse(output, self.limits.output_bytes, &self.limits)?;
            fits(output, &self.output_schema)?;
            match (self.name == JSON_FORMAT)
                .then(|| Document::parse(input, self.limits.input_bytes, &self.limits))
                .transpose()?
            {
                Some(given) if given != document => Err("has another value than the input".into()),
                Some(given) if formatted(&given).as_bytes() != output => {
                    Err("is not formatted as it must be".into())
                }
                _ => Ok(()),
            }
        };
        check().map_err(|cause: String| format!("the output {cause}"))
    }
}

fn fits(document: &[u8], schema: &Value) -> Result<(), String> {
    if schema.as_object().is_some_and(|rules| rules.is_empty()) {
        return Ok(());
    }
    let unfit = |cause: String| format!("does not fit its schema: {:.300}", shown(cause));
    let value = serde_json::from_slice(document).map_err(|error| unfit(error.to_string()))?;
    let validator = jsonschema::validator_for(schema).map_err(|error| unfit(error.to_string()))?;
    validator.validate(&value).map_err(|error| {
        unfit(format!("at #{}, {}", error.instance_path(), error.masked_with("the value")))
    })
}
