//! Why a model was refused.

use crate::Error;
use std::fmt;

/// The kind of a [`ModelError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelErrorKind {
    /// The file is not a whole, consistent model.
    Invalid,
    /// The model uses something that this library does not implement.
    Unsupported,
    /// A file cannot be read.
    Unreadable,
    /// An input has the wrong type or shape, or holds an index that is out of range.
    Argument,
    /// A tensor is too large.
    OutOfMemory,
    /// The run was cancelled.
    Cancelled,
}

/// Why a model could not be loaded, planned or run. It displays as one line that names the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelError {
    pub(crate) kind: ModelErrorKind,
    pub(crate) message: String,
}

impl ModelError {
    /// What went wrong, broadly.
    pub fn kind(&self) -> ModelErrorKind {
        self.kind
    }

    /// Says where it happened.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

/// Names from a file may hold anything, so what is not printable is escaped.
impl fmt::Display for ModelError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.message.chars().try_for_each(|each| match each {
            '\'' | '"' | '\\' => write!(formatter, "{each}"),
            _ => write!(formatter, "{}", each.escape_debug()),
        })
    }
}

impl std::error::Error for ModelError {}

impl From<Error> for ModelError {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::OutOfMemory | Error::TooLarge => ModelErrorKind::OutOfMemory,
            _ => ModelErrorKind::Invalid,
        };
        Self { kind, message: error.to_string() }
    }
}

/// A [`ModelError`] of this kind, with a formatted message.
macro_rules! refusal {
    ($kind:ident, $($message:tt)+) => {
        $crate::graph::ModelError { kind: $crate::graph::ModelErrorKind::$kind, message: format!($($message)+) }
    };
}

/// Returns a [`refusal!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($refusal:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::graph::refusal!($($refusal)+));
        }
    };
}

pub(crate) use {ensure, refusal};
