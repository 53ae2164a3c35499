//! Layers with quantised weights: exact ones of bytes, and products of floats with codes in blocks.

mod bands;
mod coded;
mod depthwise;
mod pool;
mod product;
mod spanning;
mod table;
mod tiles;
mod windows;

pub use bands::ByteBands;
pub use coded::{CodedOperands, CodedProduct};
pub use depthwise::ByteDepthwise;
pub use pool::BytePool;
pub use product::{ByteOperands, ByteProduct};
pub use spanning::Spanning;
pub use table::Table;
pub use tiles::ByteTiles;
pub use windows::{ByteInput, ByteWindows};
