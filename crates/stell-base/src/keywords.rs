//! Enums that are spelled as one word.

use std::fmt;

use crate::Error;
use crate::text::{shown, suggest};

/// A word that is not the name of any preset, backend or the like.
#[derive(Debug, Clone)]
pub struct UnknownName(Error);

impl UnknownName {
    /// `word` is none of the `names` of a `what`.
    #[doc(hidden)]
    pub fn new(what: &str, word: &str, names: &[&str]) -> Self {
        Self(
            Error::new(format!("unknown {what} `{}`", shown(word))).with_hint(suggest(word, names)),
        )
    }
}

impl fmt::Display for UnknownName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for UnknownName {}

impl From<UnknownName> for Error {
    fn from(unknown: UnknownName) -> Self {
        unknown.0
    }
}

/// An enum that is spelled as one word, in files, flags and JSON alike.
#[macro_export]
macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident, $what:literal { $($(#[$about:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            /// How each value is spelled.
            pub const NAMES: &'static [&'static str] = &[$($word),+];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)+ })
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::UnknownName;

            fn from_str(word: &str) -> std::result::Result<Self, Self::Err> {
                match word {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::UnknownName::new($what, word, Self::NAMES)),
                }
            }
        }
    };
}
