//! Layers with quantised weights: exact ones of bytes, and products of floats with codes in blocks.

mod bytes;
mod coded;
mod depthwise;
mod pool;
mod table;
mod tiles;
mod windows;

pub use bytes::{ByteOperands, ByteProduct};
pub use coded::{CodedOperands, CodedProduct};
pub use depthwise::ByteDepthwise;
pub use pool::BytePool;
pub use table::Table;
pub use tiles::ByteTiles;
pub use windows::{ByteInput, ByteWindows};
