//! One node on its way into the graph: its operands, its attributes and its settings.

use super::file::{File, Node};
use super::proto::Attribute;
use crate::graph::operators::{self as ops};
use crate::graph::{ElementType, Graph, Result, Shape, Side, Value, checked_side, ensure, refusal};

/// The numbers of the kinds of attribute.
const FLOAT: i32 = 1;
const INTEGER: i32 = 2;
const TEXT: i32 = 3;
const FLOATS: i32 = 6;
const INTEGERS: i32 = 7;
const TEXTS: i32 = 8;

pub struct Call<'a> {
    pub graph: &'a mut Graph,
    pub file: &'a File,
    pub node: &'a Node,
    /// Halves have been widened.
    pub inputs: Vec<Option<Value>>,
    pub are_halves: Vec<bool>,
    /// Those after the first.
    pub more_outputs: Vec<Value>,
    /// Whether the floats that it gives stand for halves. At first that is as for its first input of floats.
    pub gives_halves: bool,
    /// A setting that follows from data. The node is translated again once that has been read.
    pub wanted: Option<Value>,
    /// What it has made before that.
    pub kept: &'a mut Vec<Value>,
    /// In a survey, it has taken a free side to be above 1, and another size would give another rank.
    pub has_assumed_rank: bool,
}

impl<'a> Call<'a> {
    pub fn optional(&self, index: usize) -> Option<Value> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn input(&self, index: usize) -> Result<Value> {
        self.optional(index).ok_or_else(|| refusal!(Invalid, "its input {index} is missing"))
    }

    pub fn all_inputs(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// The first input, and its shape.
    pub fn first(&self) -> Result<(Value, Shape)> {
        self.input(0).map(|x| (x, self.graph.shape(x)))
    }

    /// The attribute `value`, if it is a tensor.
    pub fn tensor(&mut self) -> Result<Option<Value>> {
        let number = self.node.attribute("value").and_then(|attribute| attribute.tensor);
        number.map(|number| self.file.tensors[number].add_to(self.graph)).transpose()
    }

    fn attribute(&self, name: &str, kind: i32) -> Result<Option<&'a Attribute>> {
        let found = self.node.attribute(name).map(|attribute| &*attribute.plain);
        ensure!(
            found.is_none_or(|attribute| attribute.kind == kind),
            Invalid,
            "the attribute \"{name}\" has the wrong type"
        );
        Ok(found)
    }

    pub fn has(&self, name: &str) -> bool {
        self.node.attribute(name).is_some()
    }

    pub fn require(&self, name: &str) -> Result<()> {
        ensure!(self.has(name), Invalid, "the attribute \"{name}\" is missing");
        Ok(())
    }

    pub fn float(&self, name: &str, default: f32) -> Result<f32> {
        Ok(self.attribute(name, FLOAT)?.map_or(default, |attribute| attribute.float))
    }

    pub fn integer(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.attribute(name, INTEGER)?.map_or(default, |attribute| attribute.integer))
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.integer(name, 0)? != 0)
    }

    pub fn floats(&self, name: &str) -> Result<Option<&'a [f32]>> {
        Ok(self.attribute(name, FLOATS)?.map(|attribute| &attribute.floats[..]))
    }

    pub fn integers(&self, name: &str) -> Result<Option<&'a [i64]>> {
        Ok(self.attribute(name, INTEGERS)?.map(|attribute| &attribute.integers[..]))
    }

    pub fn text(&self, name: &str) -> Result<Option<&'a [u8]>> {
        Ok(self.attribute(name, TEXT)?.map(|attribute| &attribute.text[..]))
    }

    pub fn texts(&self, name: &str) -> Result<Option<&'a [prost::bytes::Bytes]>> {
        Ok(self.attribute(name, TEXTS)?.map(|attribute| &attribute.texts[..]))
    }

    /// An attribute that counts something, and is at least 1.
    pub fn count(&self, name: &str) -> Result<Side> {
        let count = self.integer(name, 0)?;
        ensure!(count > 0, Invalid, "its {name} is missing or not positive");
        Ok(Side::Fixed(count))
    }

    /// An input that has this many axes, and its shape.
    pub fn of_rank<const RANK: usize>(&self, index: usize) -> Result<(Value, [Side; RANK])> {
        let x = self.input(index)?;
        let shape = self.graph.shape(x).try_into();
        Ok((
            x,
            shape.map_err(|_| refusal!(Invalid, "its input {index} has the shape {}", self.graph.show(x)))?,
        ))
    }

    /// Refuses the inputs from `first` on, which have these names.
    pub fn refuse_inputs(&self, first: usize, names: &[&str]) -> Result<()> {
        for (index, name) in (first..).zip(names) {
            ensure!(self.optional(index).is_none(), Unsupported, "the input \"{name}\" is not supported");
        }
        Ok(())
    }

    pub fn wants_output(&self, index: usize) -> bool {
        self.node.outputs.get(index).is_some_and(Option::is_some)
    }

    /// Gives the first of several outputs, and keeps the others.
    pub fn outputs(&mut self, outputs: &[Value]) -> Result<Value> {
        self.more_outputs.extend(&outputs[1..]);
        Ok(outputs[0])
    }

    /// The meaning of a text attribute. The first is the default.
    pub fn choice<T: Copy>(&self, name: &str, meanings: &[(&str, T)]) -> Result<T> {
        let Some(given) = self.text(name)? else { return Ok(meanings[0].1) };
        let found = meanings.iter().find(|(text, _)| text.as_bytes() == given).map(|&(_, meaning)| meaning);
        found.ok_or_else(|| {
            refusal!(Unsupported, "{name}=\"{}\" is not supported", String::from_utf8_lossy(given))
        })
    }

    /// Refuses an integer attribute that does not have its default.
    pub fn require_default(&self, name: &str, default: i64) -> Result<()> {
        let given = self.integer(name, default)?;
        ensure!(given == default, Unsupported, "{name}={given} is not supported");
        Ok(())
    }

    /// The [words](ElementType::word_of) of an input, or of a value that it has kept.
    pub fn words(&mut self, value: Value) -> Result<Vec<Side>> {
        ops::setting(self.graph, value)?.ok_or_else(|| {
            self.wanted = Some(value);
            refusal!(Unsupported, "a setting must be read first")
        })
    }

    /// The same for one that has one element.
    pub fn word(&mut self, value: Value) -> Result<Side> {
        let words = self.words(value)?;
        ensure!(words.len() == 1, Invalid, "a setting has {} numbers, and not one", words.len());
        Ok(words[0])
    }

    /// A list of integers that is an attribute in the older operator sets, and an input in the newer ones.
    pub fn setting(&mut self, name: &str, index: usize) -> Result<Option<Vec<Side>>> {
        match (self.integers(name)?, self.optional(index)) {
            (Some(_), Some(_)) => Err(refusal!(Invalid, "it has \"{name}\" as an attribute and as an input")),
            (_, Some(value)) => {
                let element = self.graph.element(value);
                ensure!(element.is_integer(), Invalid, "its \"{name}\" is {element}, and not an integer");
                self.words(value).map(Some)
            }
            (list, None) => Ok(list.map(|list| list.iter().copied().map(Side::Fixed).collect())),
        }
    }

    pub fn needed_setting(&mut self, name: &str, index: usize) -> Result<Vec<Side>> {
        self.setting(name, index)?.ok_or_else(|| refusal!(Invalid, "its \"{name}\" is missing"))
    }

    /// A setting that decides the graph's structure, as axes do.
    pub fn pinned_setting(&mut self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        let setting = self.setting(name, index)?;
        setting.map(|sides| sides.into_iter().map(|side| self.graph.sides.pin(side)).collect()).transpose()
    }

    /// The attribute `axis`, among those of the first input.
    pub fn axis(&self, default: i64) -> Result<usize> {
        axis_of(self.integer("axis", default)?, self.graph.rank(self.input(0)?))
    }

    /// Converts a result to a type. Halves are rounded, and widened again later.
    pub fn as_type(&mut self, x: Value, element: ElementType) -> Result<Value> {
        self.gives_halves = false;
        ops::cast(self.graph, x, element)
    }
}

/// A negative axis counts from the end.
pub fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let own = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
    own.filter(|&own| own < rank).ok_or_else(|| refusal!(Invalid, "there is no axis {axis} among {rank}"))
}

/// All of them, if none are given.
pub fn axes_of(axes: Option<&[i64]>, rank: usize) -> Result<Vec<usize>> {
    let Some(axes) = axes else { return Ok((0..rank).collect()) };
    let mut own = Vec::new();
    for &axis in axes {
        let axis = axis_of(axis, rank)?;
        ensure!(!own.contains(&axis), Invalid, "it names axis {axis} twice");
        own.push(axis);
    }
    Ok(own)
}

pub fn sizes_of(sizes: &[i64]) -> Result<Vec<usize>> {
    sizes.iter().map(|&size| checked_side(size)).collect()
}
