//! Text that users hand us in files.

use crate::error::{Error, Result};

/// A text file, without the mark that Windows editors put at its start.
pub fn read_text(path: &std::path::Path) -> Result<String> {
    let text = std::fs::read_to_string(path);
    let text = text.map_err(|cause| Error::Input { name: path.display().to_string(), cause })?;
    Ok(without_mark(&text).to_owned())
}

pub fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}
