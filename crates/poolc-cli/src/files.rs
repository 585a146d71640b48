//! Reading text within a limit, and writing files that appear whole or not at all.

use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// Reads a file, or standard input for `-`.
pub fn read_text(path: &Path, limit: usize) -> Result<String> {
    let read = || {
        let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = vec![];
        source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= limit, "it is over the limit of {} MiB", limit >> 20);
        String::from_utf8(bytes).context("it is not UTF-8 text")
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Writes each file from its pieces. None replaces an existing file until all are complete.
pub fn write_all<'a, const PIECES: usize>(
    files: impl IntoIterator<Item = (&'a Path, [&'a [u8]; PIECES])>,
) -> Result<()> {
    let context = |path: &Path| format!("cannot write {}", path.display());
    let mut staged: Vec<(NamedTempFile, PathBuf)> = vec![];
    for (path, pieces) in files {
        if let Some((file, destination)) = stage(path, &pieces).with_context(|| context(path))? {
            ensure!(staged.iter().all(|other| other.1 != destination), "two outputs go to {}", path.display());
            staged.push((file, destination));
        }
    }
    staged.into_iter().try_for_each(|(file, path)| file.persist(&path).map(drop).with_context(|| context(&path)))
}

/// Writes a temporary file beside its destination. A pipe or a device cannot be replaced, and is written at once.
fn stage(path: &Path, pieces: &[&[u8]]) -> Result<Option<(NamedTempFile, PathBuf)>> {
    let write = |mut file: &File| pieces.iter().try_for_each(|piece| file.write_all(piece));
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        write(&File::create(path)?)?;
        return Ok(None);
    }
    // Resolving links makes the file behind one the one that is replaced.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let (directory, name) = path.parent().zip(path.file_name()).context("it names no file")?;
    let directory = directory.canonicalize()?;
    // Created this way, the file has the usual permissions and not a temporary file's.
    let file = tempfile::Builder::new().make_in(&directory, |path| File::create_new(path))?;
    if let Some(existing) = existing {
        file.as_file().set_permissions(existing.permissions())?;
    }
    write(file.as_file())?;
    Ok(Some((file, directory.join(name))))
}
