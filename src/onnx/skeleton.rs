//! Copies a file without the elements of its large tensors. Those are later read straight to their places, so loading
//! never holds the weights twice.

use super::proto::Extent;
use prost::encoding::{WireType, encode_key, encode_varint, message};
use std::io::{BufReader, Error, ErrorKind, Read, Result, Seek};

/// A smaller field is copied as it is.
const LARGE_BYTES: u64 = 1 << 12;
/// Enough for the deepest subgraphs that are allowed.
const MAX_DEPTH: usize = 64;
/// The number of `Tensor::left_out`.
const LEFT_OUT: u32 = 1000;

/// What a field holds, if it may hold elements.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Model,
    Graph,
    Node,
    Attribute,
    Tensor,
    Elements,
}

impl Kind {
    /// The numbers are those of `proto.rs`. A packed list of floats has the bytes that raw data would.
    fn of_field(self, number: u64) -> Option<Self> {
        Some(match (self, number) {
            (Self::Model, 7) | (Self::Attribute, 6) => Self::Graph,
            (Self::Graph, 1) => Self::Node,
            (Self::Node, 5) => Self::Attribute,
            (Self::Graph | Self::Attribute, 5) => Self::Tensor,
            (Self::Tensor, 4 | 9) => Self::Elements,
            _ => return None,
        })
    }
}

struct Scanner<R> {
    reader: BufReader<R>,
    position: u64,
}

/// A file that is no whole message gives `InvalidData` or `UnexpectedEof`.
pub fn skeleton_of(reader: impl Read + Seek, len: u64) -> Result<Vec<u8>> {
    Scanner { reader: BufReader::new(reader), position: 0 }.message(Kind::Model, len, 0)
}

fn broken() -> Error {
    ErrorKind::InvalidData.into()
}

impl<R: Read + Seek> Scanner<R> {
    fn number(&mut self) -> Result<u64> {
        const MORE: u8 = 0x80;
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let mut byte = [0];
            self.reader.read_exact(&mut byte)?;
            self.position += 1;
            number |= u64::from(byte[0] & !MORE) << shift;
            if byte[0] < MORE {
                return Ok(number);
            }
        }
        Err(broken())
    }

    fn copy(&mut self, len: u64, to: &mut Vec<u8>) -> Result<()> {
        let start = to.len();
        to.try_reserve(len as usize)?;
        to.resize(start + len as usize, 0);
        self.position += len;
        self.reader.read_exact(&mut to[start..])
    }

    /// The fields up to `end`.
    fn message(&mut self, kind: Kind, end: u64, depth: usize) -> Result<Vec<u8>> {
        let mut copy = Vec::new();
        while self.position < end {
            let key = self.number()?;
            let wire_type = WireType::try_from(key & 7).map_err(|_| broken())?;
            if wire_type == WireType::LengthDelimited {
                self.field(kind, key, end, depth, &mut copy)?;
                continue;
            }
            encode_varint(key, &mut copy);
            match wire_type {
                WireType::Varint => encode_varint(self.number()?, &mut copy),
                WireType::ThirtyTwoBit => self.copy(4, &mut copy)?,
                WireType::SixtyFourBit => self.copy(8, &mut copy)?,
                _ => return Err(broken()),
            }
        }
        if self.position == end { Ok(copy) } else { Err(broken()) }
    }

    /// One that has a length.
    fn field(&mut self, parent: Kind, key: u64, end: u64, depth: usize, copy: &mut Vec<u8>) -> Result<()> {
        let len = self.number()?;
        let field_end =
            self.position.checked_add(len).filter(|&field_end| field_end <= end).ok_or_else(broken)?;
        match parent.of_field(key >> 3).filter(|_| len >= LARGE_BYTES && depth < MAX_DEPTH) {
            Some(Kind::Elements) => {
                message::encode(LEFT_OUT, &Extent { offset: self.position, len }, copy);
                self.position = field_end;
                self.reader.seek_relative(len as i64)
            }
            Some(kind) => {
                let inner = self.message(kind, field_end, depth + 1)?;
                encode_key((key >> 3) as u32, WireType::LengthDelimited, copy);
                encode_varint(inner.len() as u64, copy);
                copy.try_reserve(inner.len())?;
                copy.extend(inner);
                Ok(())
            }
            None => {
                encode_varint(key, copy);
                encode_varint(len, copy);
                self.copy(len, copy)
            }
        }
    }
}
