//! The fields of ONNX's messages that are read, by their numbers in its specification. Large ones are not copied.

use prost::Message;
use prost::bytes::Bytes;

/// Exporters write names in any encoding.
pub type Name = Vec<u8>;

pub fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}

#[derive(Message)]
pub struct Model {
    #[prost(bytes = "bytes", optional, tag = "7")]
    pub graph: Option<Bytes>,
    #[prost(message, repeated, tag = "8")]
    pub operator_sets: Vec<OperatorSet>,
    #[prost(message, repeated, tag = "14")]
    pub metadata: Vec<Entry>,
    #[prost(message, repeated, tag = "25")]
    pub functions: Vec<Function>,
}

#[derive(Message)]
pub struct Function {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "vec", repeated, tag = "4")]
    pub inputs: Vec<Name>,
    #[prost(bytes = "vec", repeated, tag = "5")]
    pub outputs: Vec<Name>,
    /// Each is a [`Node`].
    #[prost(bytes = "bytes", repeated, tag = "7")]
    pub nodes: Vec<Bytes>,
    #[prost(message, repeated, tag = "9")]
    pub operator_sets: Vec<OperatorSet>,
    #[prost(string, tag = "10")]
    pub domain: String,
    /// Each is an [`Attribute`].
    #[prost(bytes = "bytes", repeated, tag = "11")]
    pub defaults: Vec<Bytes>,
    #[prost(string, tag = "13")]
    pub overload: String,
}

#[derive(Message)]
pub struct OperatorSet {
    #[prost(string, tag = "1")]
    pub domain: String,
    #[prost(int64, tag = "2")]
    pub version: i64,
}

/// A graph's lists without their contents, which takes no memory.
#[derive(Message)]
pub struct Counts {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<()>,
    #[prost(message, repeated, tag = "5")]
    pub initialisers: Vec<()>,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<()>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<()>,
    #[prost(message, repeated, tag = "15")]
    pub sparse_initialisers: Vec<()>,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    pub initialisers: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<ValueInfo>,
}

#[derive(Message)]
pub struct Node {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub inputs: Vec<Name>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub outputs: Vec<Name>,
    #[prost(bytes = "vec", tag = "3")]
    pub name: Name,
    #[prost(string, tag = "4")]
    pub operator: String,
    /// Each is an [`Attribute`].
    #[prost(bytes = "bytes", repeated, tag = "5")]
    pub attributes: Vec<Bytes>,
    #[prost(string, tag = "7")]
    pub domain: String,
    #[prost(string, tag = "8")]
    pub overload: String,
}

#[derive(Clone, Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, tag = "2")]
    pub float: f32,
    #[prost(int64, tag = "3")]
    pub integer: i64,
    #[prost(bytes = "vec", tag = "4")]
    pub text: Vec<u8>,
    #[prost(message, optional, boxed, tag = "5")]
    pub tensor: Option<Box<Tensor>>,
    /// A [`Graph`].
    #[prost(bytes = "bytes", optional, tag = "6")]
    pub graph: Option<Bytes>,
    #[prost(float, repeated, tag = "7")]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = "8")]
    pub integers: Vec<i64>,
    #[prost(bytes = "bytes", repeated, tag = "9")]
    pub texts: Vec<Bytes>,
    #[prost(int32, tag = "20")]
    pub kind: i32,
    /// In a function, the attribute of the call that it stands for.
    #[prost(string, tag = "21")]
    pub reference: String,
}

#[derive(Clone, Message)]
pub struct Tensor {
    #[prost(int64, repeated, tag = "1")]
    pub sides: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(float, repeated, tag = "4")]
    pub floats: Vec<f32>,
    #[prost(int32, repeated, tag = "5")]
    pub short_integers: Vec<i32>,
    #[prost(int64, repeated, tag = "7")]
    pub integers: Vec<i64>,
    #[prost(bytes = "vec", tag = "8")]
    pub name: Name,
    #[prost(bytes = "bytes", optional, tag = "9")]
    pub raw: Option<Bytes>,
    #[prost(double, repeated, tag = "10")]
    pub doubles: Vec<f64>,
    #[prost(message, repeated, tag = "13")]
    pub external: Vec<Entry>,
    #[prost(bool, tag = "14")]
    pub is_external: bool,
    /// Not ONNX's: where the [skeleton](super::skeleton) has left the elements in the file.
    #[prost(message, optional, tag = "1000")]
    pub left_out: Option<Extent>,
}

#[derive(Clone, Copy, Message)]
pub struct Extent {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    #[prost(uint64, tag = "2")]
    pub len: u64,
}

#[derive(Clone, Message)]
pub struct Entry {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Name,
    #[prost(bytes = "vec", tag = "2")]
    pub value: Name,
}

#[derive(Message)]
pub struct ValueInfo {
    #[prost(bytes = "vec", tag = "1")]
    pub name: Name,
    #[prost(message, optional, tag = "2")]
    pub kind: Option<Type>,
}

#[derive(Message)]
pub struct Type {
    #[prost(message, optional, tag = "1")]
    pub tensor: Option<TensorType>,
}

#[derive(Message)]
pub struct TensorType {
    #[prost(int32, tag = "1")]
    pub data_type: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<Shape>,
}

#[derive(Message)]
pub struct Shape {
    #[prost(message, repeated, tag = "1")]
    pub sides: Vec<Side>,
}

#[derive(Message)]
pub struct Side {
    #[prost(int64, optional, tag = "1")]
    pub value: Option<i64>,
    #[prost(bytes = "vec", tag = "2")]
    pub name: Name,
}
