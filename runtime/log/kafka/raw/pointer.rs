//! Frees and borrows what librdkafka's pointers point to.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};
use std::ptr::NonNull;

/// Frees a short-lived librdkafka object when it goes out of scope. It is neither `Send` nor `Sync`.
pub struct Owned<T> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// Returns `None` for a null pointer.
    ///
    /// # Safety
    /// `pointer` is null, or points to an object that the caller owns and that `destroy` frees. If the object
    /// belongs to a client, the result must be dropped before that client.
    pub unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self { pointer, destroy })
    }

    pub fn pointer(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the caller of `new` handed over the object, and promised that `destroy` frees it.
        unsafe { (self.destroy)(self.pointer()) }
    }
}

/// Borrows a C string. A null pointer gives the empty string.
///
/// # Safety
/// `pointer` is null, or points to a C string that stays unchanged for as long as the result lives.
pub unsafe fn text<'a>(pointer: *const c_char) -> Cow<'a, str> {
    if pointer.is_null() {
        return Cow::default();
    }
    // SAFETY: the pointer is not null, and the caller promises the rest.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy()
}

/// Borrows a C array. A null pointer gives `None`.
///
/// # Safety
/// `pointer` is null, or points to `length` items that stay unchanged for as long as the result lives.
pub unsafe fn slice<'a, T>(pointer: *const T, length: usize) -> Option<&'a [T]> {
    if pointer.is_null() {
        return None;
    }
    // SAFETY: the pointer is not null, and the caller promises the rest.
    Some(unsafe { std::slice::from_raw_parts(pointer, length) })
}
