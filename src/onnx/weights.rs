//! Reads a stored tensor, in any encoding, from the model or from a file beside it.

use super::proto::Tensor;
use crate::graph::{ElementType, ModelError, Result, checked_volume, ensure, refusal, set_integer};
use crate::runtime::Floats;
use crate::simd::Dst;
use half::{bf16, f16};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

/// ONNX's names for its types, in the order of their numbers.
const TYPE_NAMES: [&str; 17] = [
    "an undefined type",
    "float32",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "int32",
    "int64",
    "string",
    "bool",
    "float16",
    "float64",
    "uint32",
    "uint64",
    "complex64",
    "complex128",
    "bfloat16",
];
const FLOAT: i32 = 1;
const INT32: i32 = 6;
const INT64: i32 = 7;
const BOOL: i32 = 9;
const FLOAT16: i32 = 10;
const DOUBLE: i32 = 11;
const BFLOAT16: i32 = 16;

pub fn type_name(data_type: i64) -> String {
    let known = usize::try_from(data_type).ok().and_then(|index| TYPE_NAMES.get(index));
    known.map_or_else(|| format!("type {data_type}"), |name| name.to_string())
}

pub fn element_type(data_type: i64) -> Result<ElementType> {
    match i32::try_from(data_type) {
        Ok(FLOAT) => Ok(ElementType::F32),
        Ok(INT32) => Ok(ElementType::I32),
        Ok(INT64) => Ok(ElementType::I64),
        Ok(BOOL) => Ok(ElementType::Bool),
        _ => Err(refusal!(Unsupported, "{} is not supported", type_name(data_type))),
    }
}

pub struct Stored {
    pub element: ElementType,
    pub shape: Vec<usize>,
    pub words: Arc<Floats>,
    /// The other kind of float that the file has it in. Then only a cast to `float32` may use it.
    pub original: Option<i32>,
}

impl Stored {
    /// A model that was parsed from memory has no path in `model`.
    pub fn read(tensor: &Tensor, model: Option<&Path>) -> Result<Self> {
        let original = [FLOAT16, BFLOAT16, DOUBLE].into_iter().find(|&other| other == tensor.data_type);
        let element =
            if original.is_some() { ElementType::F32 } else { element_type(tensor.data_type.into())? };
        let shape = tensor
            .sides
            .iter()
            .map(|&side| usize::try_from(side))
            .collect::<std::result::Result<Vec<_>, _>>();
        let shape = shape.map_err(|_| refusal!(Invalid, "a side is negative"))?;
        let (len, size) = (checked_volume(&shape)?, element_size(tensor.data_type));
        let listed = match tensor.data_type {
            FLOAT => tensor.floats.len(),
            INT64 => tensor.integers.len(),
            DOUBLE => tensor.doubles.len(),
            _ => tensor.short_integers.len(),
        };
        let mut source: Option<Box<dyn Read>> = match &tensor.raw {
            _ if tensor.is_external => {
                Some(Box::new(open_external(tensor, model, len as u64 * size as u64)?))
            }
            Some(raw) if listed == 0 => {
                ensure!(
                    raw.len() == len * size,
                    Invalid,
                    "it has {} bytes for the shape {shape:?}",
                    raw.len()
                );
                Some(Box::new(&raw[..]))
            }
            _ => {
                ensure!(listed == len, Invalid, "it has {listed} elements for the shape {shape:?}");
                None
            }
        };
        let mut words = Floats::zeroed(len * element.words())?;
        match &mut source {
            Some(source) => read_raw(source, tensor.data_type, len, &mut words)
                .map_err(|error| refusal!(Unreadable, "{error}"))?,
            None => read_listed(tensor, Dst::new(&mut words)),
        }
        Ok(Self { element, shape, words: Arc::new(words), original })
    }
}

fn element_size(data_type: i32) -> usize {
    match data_type {
        BOOL => 1,
        FLOAT16 | BFLOAT16 => 2,
        INT64 | DOUBLE => 8,
        _ => 4,
    }
}

/// Stores an element that is given as its bits.
fn set(words: Dst, data_type: i32, index: usize, bits: u64) {
    match data_type {
        INT64 => set_integer(words, index, bits as i64),
        INT32 => set_integer(words, index, (bits as i32).into()),
        BOOL => words.set(index, f32::from(bits != 0)),
        FLOAT16 => words.set(index, f16::from_bits(bits as u16).to_f32()),
        BFLOAT16 => words.set(index, bf16::from_bits(bits as u16).to_f32()),
        DOUBLE => words.set(index, f64::from_bits(bits) as f32),
        _ => words.set(index, f32::from_bits(bits as u32)),
    }
}

fn read_listed(tensor: &Tensor, words: Dst) {
    let store = |(index, bits)| set(words, tensor.data_type, index, bits);
    match tensor.data_type {
        FLOAT => tensor.floats.iter().map(|float| float.to_bits().into()).enumerate().for_each(store),
        INT64 => tensor.integers.iter().map(|&integer| integer as u64).enumerate().for_each(store),
        DOUBLE => tensor.doubles.iter().map(|double| double.to_bits()).enumerate().for_each(store),
        _ => tensor.short_integers.iter().map(|&integer| integer as u64).enumerate().for_each(store),
    }
}

fn read_raw(source: &mut dyn Read, data_type: i32, len: usize, words: &mut [f32]) -> std::io::Result<()> {
    const PIECE: usize = 1 << 14;
    let size = element_size(data_type);
    let mut piece = vec![0; len.min(PIECE) * size];
    for first in (0..len).step_by(PIECE) {
        let piece = &mut piece[..PIECE.min(len - first) * size];
        source.read_exact(piece)?;
        if data_type == FLOAT {
            words[first..]
                .iter_mut()
                .zip(piece.as_chunks().0)
                .for_each(|(word, bytes)| *word = f32::from_le_bytes(*bytes));
            continue;
        }
        for (index, bytes) in (first..).zip(piece.chunks(size)) {
            set(
                Dst::new(words),
                data_type,
                index,
                bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)),
            );
        }
    }
    Ok(())
}

fn unreadable(path: &Path, error: std::io::Error) -> ModelError {
    refusal!(Unreadable, "{} cannot be read: {error}", path.display())
}

fn resolved(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(|error| unreadable(path, error))
}

/// The real path of a weights file. A model must not make us read another file, and an archive can hold links.
///
/// A cache of models links both the model and its weights into one folder, so that folder is allowed too.
fn locate(model: &Path, location: &str) -> Result<PathBuf> {
    let outside = || refusal!(Invalid, "its weights file \"{location}\" is not inside the model's folder");
    let goes_down = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if location.is_empty() || !Path::new(location).components().all(goes_down) {
        return Err(outside());
    }
    let weights = resolved(&model.with_file_name(location))?;
    let folder = resolved(&model.with_file_name("."))?;
    let real_folder = resolved(model)?.with_file_name("");
    if weights.starts_with(folder) || weights.starts_with(real_folder) { Ok(weights) } else { Err(outside()) }
}

/// Only a plain file, because opening a pipe would wait for ever.
pub fn open_file(path: &Path) -> Result<(File, u64)> {
    let unreadable = |error| unreadable(path, error);
    let metadata = path.metadata().map_err(unreadable)?;
    ensure!(metadata.is_file(), Unreadable, "{} is not a file", path.display());
    Ok((File::open(path).map_err(unreadable)?, metadata.len()))
}

fn open_external(tensor: &Tensor, model: Option<&Path>, bytes: u64) -> Result<File> {
    let entry =
        |key: &str| tensor.external.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
    let number = |key: &str, default: u64| {
        entry(key).map_or(Ok(default), str::parse).map_err(|_| refusal!(Invalid, "its {key} is not a number"))
    };
    let location = entry("location").unwrap_or_default();
    let model = model.ok_or_else(|| {
        refusal!(Unreadable, "its weights are in the file \"{location}\", so load the model by its path")
    })?;
    let offset = number("offset", 0)?;
    let (mut file, file_len) = open_file(&locate(model, location)?)?;
    ensure!(
        number("length", bytes)? == bytes,
        Invalid,
        "its length in \"{location}\" does not suit its shape"
    );
    if offset.saturating_add(bytes) > file_len {
        let mut start = Vec::new();
        let _ = (&mut file).take(super::file::TELLING_BYTES).read_to_end(&mut start);
        let looks = super::file::looks_like(&start).unwrap_or("a cut-off download");
        return Err(refusal!(Invalid, "its weights file \"{location}\" is too short: it looks like {looks}"));
    }
    file.seek(SeekFrom::Start(offset)).map_err(|error| refusal!(Unreadable, "{error}"))?;
    Ok(file)
}
