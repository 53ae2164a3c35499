//! Reads a stored tensor, in any encoding, from the model or from a file beside it.

use super::proto::{Tensor, text};
use super::storage::{Place, Storage};
use crate::graph::operators::{Constant, MAX_LISTED, constant};
use crate::graph::{
    ElementType, Fingerprint, Graph, Result, Value, checked_side, checked_volume, ensure, refusal,
};
use crate::runtime::Bytes;
use bytemuck::{cast_slice, cast_slice_mut};
use half::bf16;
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
const BFLOAT16: i32 = 16;

pub fn element_type(data_type: i64) -> Result<ElementType> {
    let name = usize::try_from(data_type).ok().and_then(|index| TYPE_NAMES.get(index));
    let name = name.map_or_else(|| format!("type {data_type}"), |name| name.to_string());
    let known = ElementType::ALL.into_iter().find(|element| element.to_string() == name);
    known.ok_or_else(|| refusal!(Unsupported, "{name} is not supported"))
}

pub struct Stored {
    pub element: ElementType,
    pub shape: Vec<usize>,
    pub constant: Constant,
    /// Unless its elements are in the skeleton.
    pub place: Option<Place>,
    /// The file has it as `bfloat16`.
    was_widened: bool,
}

impl Stored {
    /// No other tensor of the file has this `number`.
    pub fn read(tensor: &Tensor, number: usize, storage: &mut Storage) -> Result<Self> {
        let was_widened = tensor.data_type == BFLOAT16;
        let stored_as = if was_widened { ElementType::F16 } else { element_type(tensor.data_type.into())? };
        let shape = tensor.sides.iter().map(|&side| checked_side(side)).collect::<Result<Vec<_>>>()?;
        let len = checked_volume(&shape)?;
        let place = place_of(tensor, len * stored_as.size(), &shape)?;
        let mut bytes = match &place {
            Some(place) => storage.read(place, len * stored_as.size())?,
            None => inline_elements(tensor, stored_as, len, &shape)?,
        };
        if stored_as == ElementType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        if was_widened {
            bytes = widened(&bytes)?;
        }
        // Equal short ones are one value, so that what is computed from them is only computed once.
        let constant = if len <= MAX_LISTED {
            Constant::known_by_contents(bytes)
        } else {
            Constant::known_as(Fingerprint::of(("stored", number)), Arc::new(bytes))
        };
        Ok(Self {
            element: if was_widened { ElementType::F32 } else { stored_as },
            shape,
            constant,
            place,
            was_widened,
        })
    }

    pub fn add_to(&self, graph: &mut Graph) -> Result<Value> {
        constant(graph, self.constant.clone(), self.element, &self.shape)
    }

    /// Its elements as the file has them.
    pub fn original_bytes(&self) -> Result<Vec<u8>> {
        let bytes = self.constant.contents.elements()?;
        let narrowed =
            || cast_slice(&bytes).iter().flat_map(|&float| bf16::from_f32(float).to_le_bytes()).collect();
        Ok(if self.was_widened { narrowed() } else { bytes.to_vec() })
    }
}

fn widened(bytes: &Bytes) -> Result<Bytes> {
    let mut floats = Bytes::zeroed(2 * bytes.len())?;
    cast_slice_mut(&mut floats)
        .iter_mut()
        .zip(cast_slice(bytes))
        .for_each(|(float, &half)| *float = bf16::to_f32(half));
    Ok(floats)
}

fn require_bytes(found: u64, wanted: usize, shape: &[usize]) -> Result<()> {
    ensure!(found == wanted as u64, Invalid, "it has {found} bytes for the shape {shape:?}");
    Ok(())
}

fn place_of(tensor: &Tensor, bytes: usize, shape: &[usize]) -> Result<Option<Place>> {
    if !tensor.is_external {
        return tensor
            .left_out
            .map(|extent| require_bytes(extent.len, bytes, shape).map(|()| (None, extent.offset)))
            .transpose();
    }
    let entry = |key: &str| {
        tensor.external.iter().find(|entry| entry.key == key.as_bytes()).map(|entry| text(&entry.value))
    };
    let number = |key: &str, default: u64| {
        entry(key)
            .map_or(Ok(default), |text| text.parse())
            .map_err(|_| refusal!(Invalid, "its {key} is not a number"))
    };
    require_bytes(number("length", bytes as u64)?, bytes, shape)?;
    Ok(Some((Some(entry("location").unwrap_or_default()), number("offset", 0)?)))
}

fn inline_elements(tensor: &Tensor, element: ElementType, len: usize, shape: &[usize]) -> Result<Bytes> {
    // The list holds elements of this size, whose first bytes count.
    let (list, size): (&[u8], usize) = match element {
        ElementType::F32 => (cast_slice(&tensor.floats), element.size()),
        ElementType::F64 => (cast_slice(&tensor.doubles), element.size()),
        ElementType::I64 => (cast_slice(&tensor.integers), element.size()),
        _ => (cast_slice(&tensor.short_integers), size_of::<i32>()),
    };
    if let Some(raw) = tensor.raw.as_ref().filter(|_| list.is_empty()) {
        require_bytes(raw.len() as u64, len * element.size(), shape)?;
        return Ok(Bytes::copy_of(raw)?);
    }
    ensure!(
        list.len() / size == len,
        Invalid,
        "it has {} elements for the shape {shape:?}",
        list.len() / size
    );
    let mut bytes = Bytes::zeroed(len * element.size())?;
    bytes
        .chunks_mut(element.size())
        .zip(list.chunks(size))
        .for_each(|(to, from)| to.copy_from_slice(&from[..to.len()]));
    Ok(bytes)
}
