//! Names of stores and outputs, resolved by the host once each.

use std::cell::RefCell;

pub struct Handles {
    open: fn(&str) -> Result<u32, String>,
    /// A step has a handful of names, so a search beats a hash.
    opened: RefCell<Vec<(String, u32)>>,
}

impl Handles {
    pub fn new(open: fn(&str) -> Result<u32, String>) -> Self {
        Self { open, opened: RefCell::default() }
    }

    #[inline]
    pub fn get(&self, name: &str) -> Result<u32, String> {
        let mut opened = self.opened.borrow_mut();
        if let Some(&(_, handle)) = opened.iter().find(|(known, _)| known == name) {
            return Ok(handle);
        }
        let handle = (self.open)(name)?;
        opened.push((name.into(), handle));
        Ok(handle)
    }
}
