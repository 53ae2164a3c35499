//! What the programs of one model share: folded values and prepared weights.

use super::{Program, Result};
use crate::runtime::Cache;
use std::any::Any;
use std::collections::HashMap;
use std::fmt::{self, Debug, Write};
use std::hash::{DefaultHasher, Hasher};
use std::sync::{Arc, Weak};

pub type Shared = Arc<dyn Any + Send + Sync>;

/// An entry lives while a program uses it, or while the latest program is one that did.
#[derive(Default)]
pub struct Store(Cache<Entries>);

#[derive(Default)]
struct Entries {
    by_key: HashMap<u64, Weak<dyn Any + Send + Sync>>,
    latest: Vec<Shared>,
}

/// A hash of how something was made.
pub fn key_of(recipe: &dyn Debug) -> u64 {
    struct Hashing(DefaultHasher);
    impl Write for Hashing {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.write(text.as_bytes());
            Ok(())
        }
    }
    let mut hashing = Hashing(DefaultHasher::new());
    let _ = write!(hashing, "{recipe:?}");
    hashing.0.finish()
}

impl Store {
    /// The lock is not held while `make` runs, so two threads may both make it.
    pub(super) fn get_or_make<T: Any + Send + Sync>(
        &self,
        key: u64,
        make: impl FnOnce() -> Result<Arc<T>>,
    ) -> Result<Arc<T>> {
        let known = self.0.with(|entries| entries.by_key.get(&key).and_then(Weak::upgrade));
        if let Some(known) = known.and_then(|known| known.downcast().ok()) {
            return Ok(known);
        }
        let made = make()?;
        self.0.with(|entries| entries.by_key.insert(key, Arc::downgrade(&(made.clone() as Shared))));
        Ok(made)
    }

    pub(super) fn retain_for(&self, program: &Program) {
        self.0.with(|entries| {
            entries.latest.clone_from(&program.shared);
            entries.by_key.retain(|_, entry| entry.strong_count() > 0);
        });
    }
}
