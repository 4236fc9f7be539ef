//! Works out whether git gives a file CRLF line ends when it checks it out.

use std::path::Path;

use globset::GlobBuilder;

use crate::config::Config;

/// What the `text` attribute says.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Text {
    #[default]
    Unspecified,
    Yes,
    No,
}

/// What the attributes of one file say of its line ends.
#[derive(Debug, Default)]
pub struct LineEnds {
    text: Text,
    /// Whether `eol` is `crlf`, if it is set.
    is_crlf: Option<bool>,
}

impl LineEnds {
    /// Takes in a `.gitattributes`, from whose folder the file is at `relative`. Outer ones come first.
    pub fn read(&mut self, attributes: &[u8], relative: &Path) {
        for line in String::from_utf8_lossy(attributes).lines() {
            let mut words = line.split_whitespace();
            if !words.next().is_some_and(|pattern| matches(pattern, relative)) {
                continue;
            }
            for word in words {
                match word {
                    "text" | "text=auto" => self.text = Text::Yes,
                    "-text" | "binary" => self.text = Text::No,
                    "!text" => self.text = Text::Unspecified,
                    "eol=crlf" => self.is_crlf = Some(true),
                    "eol=lf" => self.is_crlf = Some(false),
                    "-eol" | "!eol" => self.is_crlf = None,
                    _ => {}
                }
            }
        }
    }

    /// Whether git with this `config` writes CRLF.
    pub fn are_crlf(&self, config: &Config) -> bool {
        let setting = |key| {
            let entry = config.entries.iter().rfind(|entry| entry.is("core", key))?;
            Some(entry.value.as_deref().unwrap_or(b"true").to_ascii_lowercase())
        };
        if self.text == Text::No {
            return false;
        }
        if let Some(is_crlf) = self.is_crlf {
            return is_crlf;
        }
        match setting("autocrlf").as_deref() {
            Some(b"true" | b"yes" | b"on" | b"1") => true,
            Some(b"input") => false,
            _ => self.text == Text::Yes && setting("eol").as_deref() == Some(b"crlf"),
        }
    }
}

/// A pattern with no slash in it is for the file's name, in any folder.
fn matches(pattern: &str, relative: &Path) -> bool {
    let subject =
        if pattern.contains('/') { Some(relative.as_os_str()) } else { relative.file_name() };
    let glob = GlobBuilder::new(pattern.trim_start_matches('/')).literal_separator(true).build();
    !pattern.starts_with('#')
        && glob.ok().zip(subject).is_some_and(|(glob, it)| glob.compile_matcher().is_match(it))
}

/// The content that git would have turned into `content` by writing each LF as CRLF, if there is any.
pub fn without_returns(content: &[u8]) -> Option<Vec<u8>> {
    let mut stored = Vec::new();
    for line in content.split_inclusive(|byte| *byte == b'\n') {
        if line.ends_with(b"\n") {
            // Git adds no second CR.
            stored.extend(line.strip_suffix(b"\r\n").filter(|text| !text.ends_with(b"\r"))?);
            stored.push(b'\n');
        } else {
            stored.extend(line);
        }
    }
    Some(stored).filter(|stored| stored != content)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::parse;
    use crate::scratch::Scratch;

    #[test]
    fn it_agrees_with_git() {
        let repo = Scratch::init("");
        repo.sh("mkdir d; echo line > d/x.json; git add d; cp .git/config .git/plain");
        for attributes in [
            "",
            "* text",
            "*.json eol=crlf",
            "/x.json eol=crlf",
            "d/** text=auto eol=crlf",
            "* eol=crlf\nd/*.json eol=lf",
            "* eol=crlf\nx.json binary",
            "#* eol=crlf",
        ] {
            for setting in ["", "autocrlf = true", "autocrlf = input\neol = crlf", "eol = crlf"] {
                let config = format!("[core]\n{setting}\n");
                let size = repo.sh(&format!(
                    "echo '{attributes}' > .gitattributes; echo '{config}' | cat .git/plain - > .git/config
                    rm d/x.json; git checkout-index -a; wc -c < d/x.json"
                ));
                let mut ends = LineEnds::default();
                ends.read(attributes.as_bytes(), "d/x.json".as_ref());
                let config = Config { entries: parse(config.as_bytes()), files: Vec::new() };
                assert_eq!(ends.are_crlf(&config), size.trim() == "6", "{attributes}, {setting}");
            }
        }
    }

    #[test]
    fn only_a_whole_conversion_is_taken_back() {
        assert_eq!(without_returns(b"a\r\nb\r\nc"), Some(b"a\nb\nc".into()));
        for content in ["a\r\nb\n", "a\r\r\n", "a\n", "a"] {
            assert_eq!(without_returns(content.as_bytes()), None, "{content:?}");
        }
    }
}
