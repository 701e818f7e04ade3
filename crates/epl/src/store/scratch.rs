use std::cell::Cell;
use std::fmt;

/// Buffers that a plan lends to whichever instance is running it, so that an event allocates nothing and an
/// idle instance holds nothing. What is left in them never affects a result.
pub struct Scratch<T>(Cell<Option<Box<T>>>);

impl<T: Default> Scratch<T> {
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let mut buffers = self.0.take().unwrap_or_else(Self::allocate);
        let result = work(&mut buffers);
        self.0.set(Some(buffers));
        result
    }

    #[cold]
    fn allocate() -> Box<T> {
        Box::default()
    }
}

impl<T> Default for Scratch<T> {
    fn default() -> Scratch<T> {
        Scratch(Cell::new(None))
    }
}

impl<T> fmt::Debug for Scratch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scratch")
    }
}

/// What is in a box that is made on first use. `Option::get_or_insert_default` is too large to be inlined.
#[inline(always)]
pub fn unboxed<T: Default>(part: &mut Option<Box<T>>) -> &mut T {
    #[cold]
    fn create<T: Default>(part: &mut Option<Box<T>>) -> &mut T {
        part.get_or_insert_default()
    }
    match part {
        Some(part) => part,
        None => create(part),
    }
}

/// Empties a buffer, and gives back its memory if one burst has made it large.
#[inline(always)]
pub fn recycle<T>(buffer: &mut Vec<T>) {
    if buffer.len() > 4096 { *buffer = Vec::new() } else { buffer.clear() }
}
