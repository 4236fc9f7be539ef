//! A step file, as it is written.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use stell_base::text::{sha256, shown};
use stell_base::yaml::{self, or_empty};
use stell_base::{Error, Result};
use stell_policy::GrantKeys;

use crate::Action;

/// The kernel's own limit on links in one look-up.
const MOST_LINKS: usize = 40;

/// The steps of a file, and what the file was when they were read.
#[derive(Debug)]
pub struct StepFile {
    /// Where it was read from.
    pub path: PathBuf,
    /// The SHA-256 of its text.
    pub digest: String,
    /// The steps, in order.
    pub steps: Vec<Step>,
}

/// One transaction. `docs/steps.md` describes the keys.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// Its name.
    pub id: String,
    /// What it says that it does.
    pub action: Action,
    /// What it runs.
    pub command: Option<Words>,
    /// What it calls instead.
    pub tool: Option<String>,
    /// That tool's arguments.
    pub args: Option<Value>,
    /// What it rests on.
    #[serde(default, deserialize_with = "or_empty")]
    pub inputs: Vec<Input>,
    /// All that it may change.
    #[serde(default, deserialize_with = "or_empty")]
    pub outputs: Vec<Declared>,
    /// What must succeed on its result.
    #[serde(default, deserialize_with = "or_empty")]
    pub checks: Vec<Words>,
    /// The message to commit its outputs with.
    pub commit: Option<String>,
    /// What it asks for beyond the policy.
    pub grant: Option<GrantKeys>,
}

/// A command: a list of arguments, or a string for `sh -c`.
#[derive(Debug, Clone, Serialize)]
pub struct Words(pub Vec<String>);

/// A path in the project.
#[derive(Debug, Clone, Serialize)]
pub struct Declared(pub PathBuf);

/// A path that must exist, perhaps with a pin on its content.
#[derive(Debug, Serialize)]
pub struct Input {
    /// The path.
    pub path: Declared,
    /// The SHA-256 that it must have.
    pub sha256: Option<String>,
}

impl StepFile {
    /// Reads and checks the whole file.
    pub fn read(path: &Path) -> Result<Self> {
        let name = shown(path);
        let refuse = |cause: String, hint| Error::new(format!("{name}: {cause}")).with_hint(hint);
        let text = yaml::read(path, &name)?.ok_or_else(|| {
            refuse("there is no such file".into(), "name a YAML or JSON list of steps")
        })?;
        let steps: Vec<Step> = yaml::parse(&text, &name)?.unwrap_or_default();
        if steps.is_empty() {
            return Err(refuse(
                "it has no step".into(),
                "list some, as in [{id: one, action: write, command: [touch, made], outputs: [made]}]",
            ));
        }
        for (at, step) in steps.iter().enumerate() {
            let plain =
                step.id.chars().all(|c| !c.is_control()) && (1..=100).contains(&step.id.len());
            let (cause, hint) = match (&step.command, &step.tool) {
                _ if !plain => {
                    ("its id is empty, too long or not plain text", "use up to 100 characters")
                }
                _ if steps[..at].iter().any(|other| other.id == step.id) => {
                    ("its id is used twice", "give each step its own")
                }
                (Some(_), Some(_)) => ("it has both `command` and `tool`", "keep one"),
                (None, None) if step.commit.is_none() || step.action != Action::Commit => {
                    ("it has no `command` or `tool`", "add one")
                }
                (_, None) if step.args.is_some() => {
                    ("it has `args` but no `tool`", "a command's arguments go in its own list")
                }
                _ if step.commit.as_ref().is_some_and(|it| it.trim().is_empty()) => {
                    ("its commit message is empty", "write one")
                }
                _ if step.commit.is_some() && step.action == Action::Read => {
                    ("a read has nothing to commit", "use `action: write`")
                }
                _ => continue,
            };
            return Err(refuse(format!("step `{}`: {cause}", shown(&step.id)), hint));
        }
        Ok(Self { path: path.into(), digest: sha256(text), steps })
    }

    /// Whether the file is still what it was.
    pub fn is_unchanged(&self) -> bool {
        yaml::read(&self.path, "").ok().flatten().map(sha256).as_ref() == Some(&self.digest)
    }
}

impl Words {
    /// The command that runs `script`.
    pub fn shell(script: &str) -> Self {
        Self(vec!["sh".into(), "-c".into(), script.into()])
    }

    /// As the arguments of a run.
    pub fn argv(&self) -> Vec<OsString> {
        self.0.iter().map(Into::into).collect()
    }
}

impl Declared {
    /// Checks what can be told from the text alone.
    pub fn new(text: &str) -> Result<Self> {
        let path = Path::new(text);
        if text.trim().is_empty()
            || text.contains('\0')
            || path
                .components()
                .any(|part| matches!(part, Component::RootDir | Component::ParentDir))
        {
            return Err(Error::new(format!("`{}` is not a path in the project", shown(text)))
                .with_hint("write it relative to the project's root, with no `..`"));
        }
        Ok(Self(path.components().filter(|part| *part != Component::CurDir).collect()))
    }

    /// Where it leads from `root`, given what each link says. It fails if that is out of the project.
    pub fn resolve(
        &self,
        root: &Path,
        link_at: impl Fn(&Path) -> Option<PathBuf>,
    ) -> Result<PathBuf> {
        let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut real, mut rest, mut links) = (root.to_owned(), parts(&self.0), 0);
        while let Some(part) = rest.pop().filter(|_| links <= MOST_LINKS) {
            real = stell_base::paths::lexical(&real, part);
            if let Some(text) = link_at(&real) {
                real.pop();
                rest.extend(parts(&text));
                links += 1;
            }
        }
        (real.starts_with(root) && links <= MOST_LINKS).then_some(real).ok_or_else(|| {
            Error::new(format!("{} leads out of the project through a link", shown(&self.0)))
                .with_hint("name a path that stays inside")
        })
    }
}

impl<'de> Deserialize<'de> for Declared {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::new(&String::deserialize(from)?).map_err(yaml::reject)
    }
}

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Words;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a command: a string, or a list of arguments")
            }

            fn visit_str<E: de::Error>(self, script: &str) -> Result<Words, E> {
                Ok(Words::shell(script))
            }

            // `true` and `false` are commands too.
            fn visit_bool<E: de::Error>(self, word: bool) -> Result<Words, E> {
                self.visit_str(&word.to_string())
            }

            // Each is read as text, so that `1.0` and `007` stay as they were written.
            fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Words, A::Error> {
                let words = Vec::deserialize(de::value::SeqAccessDeserializer::new(list))?;
                let empty =
                    || yaml::reject(Error::new("a command is empty").with_hint("name a program"));
                (!words.is_empty()).then_some(Words(words)).ok_or_else(empty)
            }
        }
        from.deserialize_any(Either)
    }
}

impl<'de> Deserialize<'de> for Input {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Pinned {
            path: Declared,
            sha256: Option<String>,
        }
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Input;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a path, or {path: ..., sha256: ...}")
            }

            fn visit_str<E: de::Error>(self, path: &str) -> Result<Input, E> {
                Ok(Input { path: Declared::new(path).map_err(yaml::reject)?, sha256: None })
            }

            fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<Input, A::Error> {
                let Pinned { path, sha256 } =
                    Pinned::deserialize(de::value::MapAccessDeserializer::new(keys))?;
                if sha256.as_ref().is_some_and(|it| {
                    it.len() != 64 || !it.bytes().all(|byte| byte.is_ascii_hexdigit())
                }) {
                    return Err(yaml::reject(
                        Error::new("a pin is not a SHA-256")
                            .with_hint("write the 64 digits that sha256sum prints"),
                    ));
                }
                Ok(Input { path, sha256: sha256.map(|it| it.to_ascii_lowercase()) })
            }
        }
        from.deserialize_any(Either)
    }
}
