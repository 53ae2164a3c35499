//! Where a model's bytes come from: its file and those beside it, the caller's memory, or a snapshot.

use super::skeleton::skeleton_of;
use crate::graph::{ModelError, Result, ensure, refusal};
use crate::runtime::Bytes;
use std::collections::HashMap;
use std::fs::File;
use std::io::{Cursor, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

const MAX_FILE_BYTES: u64 = 1 << 31;
/// Enough of a file's start for [`looks_like`].
const TELLING_BYTES: u64 = 64;

/// Where the elements of a tensor start: in a file beside the model, or without a name in the model's own.
pub type Place = (Option<String>, u64);

trait Stream: Read + Seek {}
impl<T: Read + Seek> Stream for T {}

pub struct Storage<'a> {
    stream: Box<dyn Stream + 'a>,
    len: u64,
    /// A model from memory has none.
    path: Option<&'a Path>,
    /// Tensors do not overlap, so together they are no larger than the model.
    unread: u64,
    /// See [`super::Model::snapshot`].
    restored: HashMap<Place, &'a [u8]>,
}

fn unreadable(path: &Path, error: std::io::Error) -> ModelError {
    refusal!(Unreadable, "{} cannot be read: {error}", path.display())
}

/// Only a plain file, because opening a pipe would wait for ever.
fn open(path: &Path) -> Result<(File, u64)> {
    let metadata = path.metadata().map_err(|error| unreadable(path, error))?;
    ensure!(metadata.is_file(), Unreadable, "{} is not a file", path.display());
    Ok((File::open(path).map_err(|error| unreadable(path, error))?, metadata.len()))
}

/// The real path of a weights file. A model must not make us read another file, and an archive can hold links.
///
/// A cache of models links both the model and its weights into one folder, so that folder is allowed too.
fn locate(model: &Path, location: &str) -> Result<PathBuf> {
    let resolved = |path: &Path| path.canonicalize().map_err(|error| unreadable(path, error));
    let weights = resolved(&model.with_file_name(location))?;
    let folder = resolved(&model.with_file_name("."))?;
    let real_folder = resolved(model)?.with_file_name("");
    if weights.starts_with(folder) || weights.starts_with(real_folder) {
        Ok(weights)
    } else {
        Err(outside(location))
    }
}

fn outside(location: &str) -> ModelError {
    refusal!(Invalid, "its weights file \"{location}\" is not inside the model's folder")
}

/// What else than a model a file is, by its start.
fn looks_like(stream: &mut dyn Stream) -> Option<&'static str> {
    const SAFETENSORS_HEADER: usize = 8;
    let mut start = Vec::new();
    stream.rewind().and_then(|()| stream.take(TELLING_BYTES).read_to_end(&mut start)).ok()?;
    let text = start.trim_ascii_start();
    Some(match start[..] {
        [] => "an empty file",
        _ if start.starts_with(b"version https://git-lfs") => {
            "a Git LFS pointer, so fetch the real file with `git lfs pull`"
        }
        [b'P', b'K', 3, 4, ..] => "a zip archive, such as a PyTorch checkpoint, so export that to ONNX",
        [0x80, 2..=5, ..] => "a Python pickle, such as a PyTorch checkpoint, so export that to ONNX",
        [0x1f, 0x8b, ..] => "a gzip archive, so unpack it",
        _ if text.starts_with(b"<") => "a web page",
        _ if text.starts_with(b"{") => "JSON",
        _ if start.get(SAFETENSORS_HEADER..).is_some_and(|rest| rest.starts_with(b"{\"")) => {
            "a safetensors file, which has weights but no graph"
        }
        _ => return None,
    })
}

fn read_at(stream: &mut dyn Stream, offset: u64, len: usize) -> Result<Bytes> {
    let mut bytes = Bytes::zeroed(len)?;
    let outcome = stream.seek(SeekFrom::Start(offset)).and_then(|_| stream.read_exact(&mut bytes));
    outcome.map(|()| bytes).map_err(|error| refusal!(Unreadable, "{error}"))
}

impl<'a> Storage<'a> {
    fn new(stream: impl Stream + 'a, len: u64, path: Option<&'a Path>) -> Result<Self> {
        ensure!(
            len <= MAX_FILE_BYTES,
            Unsupported,
            "the model has more than 2 GiB, so keep its weights in files beside it"
        );
        Ok(Self { stream: Box::new(stream), len, path, unread: len, restored: HashMap::new() })
    }

    pub fn of_file(path: &'a Path) -> Result<Self> {
        let (file, len) = open(path)?;
        Self::new(file, len, Some(path))
    }

    pub fn of_bytes(bytes: &'a [u8]) -> Result<Self> {
        Self::new(Cursor::new(bytes), bytes.len() as u64, None)
    }

    pub fn with_restored(self, restored: HashMap<Place, &'a [u8]>) -> Self {
        Self { restored, ..self }
    }

    pub fn skeleton(&mut self) -> Result<Vec<u8>> {
        skeleton_of(&mut self.stream, self.len).map_err(|error| match error.kind() {
            ErrorKind::InvalidData | ErrorKind::UnexpectedEof => {
                self.broken("this is not a whole ONNX model")
            }
            ErrorKind::OutOfMemory => crate::Error::OutOfMemory.into(),
            _ => unreadable(self.path.unwrap_or(Path::new("the model")), error),
        })
    }

    /// The refusal of a file that is no model.
    pub fn broken(&mut self, reason: &str) -> ModelError {
        let looks = looks_like(&mut self.stream).unwrap_or("a cut-off download, or a file of another kind");
        refusal!(Invalid, "{reason}: it looks like {looks}")
    }

    pub fn read(&mut self, place: &Place, len: usize) -> Result<Bytes> {
        if let Some(bytes) = self.restored.get(place).filter(|bytes| bytes.len() == len) {
            return Ok(Bytes::copy_of(bytes)?);
        }
        let (location, offset) = place;
        let Some(location) = location else {
            self.unread = self
                .unread
                .checked_sub(len as u64)
                .ok_or_else(|| refusal!(Invalid, "it overlaps another"))?;
            return read_at(&mut self.stream, *offset, len);
        };
        let goes_down = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if location.is_empty() || !Path::new(location).components().all(goes_down) {
            return Err(outside(location));
        }
        let model = self.path.ok_or_else(|| {
            refusal!(Unreadable, "its weights are in the file \"{location}\", so load the model by its path")
        })?;
        let (mut file, file_len) = open(&locate(model, location)?)?;
        if offset.saturating_add(len as u64) > file_len {
            let looks = looks_like(&mut file).unwrap_or("a cut-off download");
            return Err(refusal!(
                Invalid,
                "its weights file \"{location}\" is too short: it looks like {looks}"
            ));
        }
        read_at(&mut file, *offset, len)
    }
}
