//! What the fuzz targets share.

use std::path::PathBuf;

/// This process's scratch folder, with `content` at `name` in it.
pub fn with_file(name: &str, content: &[u8]) -> PathBuf {
    let folder = std::env::temp_dir().join(format!("stell-fuzz-{}", std::process::id()));
    let path = folder.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(&path, content)).unwrap();
    folder
}
