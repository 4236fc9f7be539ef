//! The single values of a policy file. Each is checked as it is read, so its error has a line.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use stell_base::text::shown;
use stell_base::units::{parse_duration, parse_size};
use stell_base::{Error, Result, scalar};
use stell_plan::net::parse_port;

/// `version`, which can only be 1.
#[derive(Debug, Clone)]
pub(crate) struct Version;

/// A TCP port.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Port(pub u16);

/// A branch's name, without `refs/heads/`.
#[derive(Debug, Clone)]
pub(crate) struct Branch(pub String);

/// A path as it is written: absolute, relative, or from `~`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place(pub PathBuf);

/// A variable's name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Variable(pub String);

/// A variable's value.
#[derive(Debug, Clone)]
pub(crate) struct Value(pub OsString);

/// A length of time.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Time(pub Duration);

/// A positive whole number.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Count(pub u64);

/// A number of bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Size(pub u64);

scalar! {
    Port: |text| parse_port(text.trim()).map(Port);
    Place: |text| Place::new(text.trim().into());
    Variable: Variable::new;
    Branch: |text| Branch::new(text.trim());
    Value: |text| Value::new(text.into());
    Time: |text| parse_duration(text).map(Time);
    Size: |text| parse_size(text).map(Size);
    Count: |text| match text.parse::<NonZeroU32>() {
        Ok(count) => Ok(Count(count.get().into())),
        Err(_) => Err(Error::new(format!("`{}` is not a count", shown(text)))
            .with_hint("write a positive whole number")),
    };
    Version: |text| match text {
        "1" => Ok(Version),
        _ => Err(Error::new(format!("unknown version `{}`", shown(text)))
            .with_hint("this stell reads version 1; a later one needs a later stell")),
    };
}

impl Place {
    pub(crate) fn new(path: PathBuf) -> Result<Self> {
        let text = path.as_os_str().as_encoded_bytes();
        if text.is_empty() || text.contains(&0) || text[0] == b'~' && !path.starts_with("~") {
            return Err(Error::new(format!("`{}` is not a path", shown(&path)))
                .with_hint("write an absolute path, a relative one, or one that starts with ~/"));
        }
        Ok(Self(path))
    }
}

impl Variable {
    pub(crate) fn new(name: &str) -> Result<Self> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        if name.is_empty() || !name.chars().all(allowed) {
            // Whatever follows a `=` may be a secret.
            let name = name.split('=').next().unwrap_or_default();
            return Err(Error::new(format!("`{}` is not a variable name", shown(name)))
                .with_hint("name each variable in full, with letters, digits and `_`"));
        }
        Ok(Self(name.into()))
    }
}

impl Branch {
    pub(crate) fn new(written: &str) -> Result<Self> {
        let name = written.strip_prefix("refs/heads/").unwrap_or(written);
        let bad_part =
            |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
        if name.split('/').any(bad_part)
            || name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        {
            return Err(Error::new(format!("`{}` is not a branch name", shown(written)))
                .with_hint("name each branch in full, such as main or release/1.0"));
        }
        Ok(Self(name.into()))
    }
}

impl Value {
    pub(crate) fn new(value: OsString) -> Result<Self> {
        if value.as_encoded_bytes().contains(&0) {
            return Err(Error::new("a variable cannot hold a NUL byte").with_hint("remove it"));
        }
        Ok(Self(value))
    }
}
