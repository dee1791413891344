//! Every cast and null check between C's pointers and Rust's values.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::{ptr, slice};

use super::contract::rc_str_in;
use super::status::guard;
use crate::base::{Result, bail, error};

/// A handle or an input.
#[inline]
pub unsafe fn input<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    pointer.as_ref().ok_or_else(|| error!(Arg, "{name} is null"))
}

/// A handle for a call that can cause an event. The thread that collects the event may destroy the
/// handle before the call has returned.
#[inline]
pub(super) unsafe fn held<T>(handle: *const T, name: &str) -> Result<Arc<T>> {
    input(handle, name)?;
    Arc::increment_strong_count(handle);
    Ok(Arc::from_raw(handle))
}

/// An output. Take it before the work and write it after, so that it changes only on success.
#[inline]
pub unsafe fn output<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut MaybeUninit<T>> {
    pointer.cast::<MaybeUninit<T>>().as_mut().ok_or_else(|| error!(Arg, "{name} is null"))
}

/// An array of inputs, which may be null if it is empty.
#[inline]
pub(super) unsafe fn inputs<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_array::<T>(count, name)?;
    input(first, name)?;
    Ok(slice::from_raw_parts(first, count))
}

/// An array of outputs, which may be null if it is empty.
#[inline]
pub(super) unsafe fn outputs<'a, T>(
    first: *mut T,
    count: usize,
    name: &str,
) -> Result<&'a mut [MaybeUninit<T>]> {
    if count == 0 {
        return Ok(&mut []);
    }
    check_array::<T>(count, name)?;
    output(first, name)?;
    Ok(slice::from_raw_parts_mut(first.cast(), count))
}

#[inline]
fn check_array<T>(count: usize, name: &str) -> Result<()> {
    if count > isize::MAX as usize / size_of::<T>() {
        bail!(Arg, "{name} cannot have {count} elements");
    }
    Ok(())
}

/// A string that ends in NUL, without the white space around it. Null reads as empty.
pub(super) unsafe fn c_text(text: *const c_char) -> String {
    let text = if text.is_null() { c"" } else { CStr::from_ptr(text) };
    text.to_string_lossy().trim().into()
}

/// The same, but null is refused.
pub(super) unsafe fn required_text(text: *const c_char, name: &str) -> Result<String> {
    input(text, name).map(|_| c_text(text))
}

impl rc_str_in {
    /// The string's bytes, for the length of the call.
    #[inline]
    pub(super) unsafe fn bytes<'a>(self, name: &str) -> Result<&'a [u8]> {
        inputs(self.ptr.cast(), self.len as usize, name)
    }
}

/// A text field holding as much of `text` as fits, padded with NULs.
#[inline]
pub(super) fn text_field<const N: usize>(text: &[u8]) -> [c_char; N] {
    let (mut field, len) = ([0; N], text.len().min(N));
    // SAFETY: `len` fits both, and a `c_char` is a byte.
    unsafe { ptr::copy_nonoverlapping(text.as_ptr().cast(), field.as_mut_ptr(), len) };
    field
}

/// Points to a string that outlives its use, and whose length fits a `u32`.
pub(super) fn borrowed(text: &[u8]) -> rc_str_in {
    rc_str_in { ptr: text.as_ptr().cast(), len: text.len() as u32 }
}

/// The first `len` bytes of a text field.
pub(super) fn counted<'a>(field: &'a [c_char], len: u32, name: &str) -> Result<&'a [u8]> {
    let text = bytes_of(field).get(..len as usize);
    text.ok_or_else(|| error!(Trunc, "{name} is {len}, which is more than its field holds"))
}

/// A text field up to its NUL, or all of it if it has none.
pub(super) fn terminated(field: &[c_char]) -> &[u8] {
    bytes_of(field).split(|&byte| byte == 0).next().unwrap_or_default()
}

fn bytes_of(field: &[c_char]) -> &[u8] {
    // SAFETY: `c_char` and `u8` have one size and alignment, and every value is valid for both.
    unsafe { slice::from_raw_parts(field.as_ptr().cast(), field.len()) }
}

/// A struct that can grow.
///
/// # Safety
///
/// It is `repr(C)`, starts with `struct_size: usize`, and is valid and means "the defaults" when
/// all zeros.
pub(super) unsafe trait Growable: Copy {
    /// Its size in the first release that had it, which programs built then still give. It is a
    /// literal so that it stays when the struct grows; `scripts/abi` checks that.
    const FIRST_SIZE: usize;
}

unsafe fn declared_size<T: Growable>(pointer: *const T, name: &str) -> Result<usize> {
    let size = *input(pointer.cast::<usize>(), name)?;
    if !(T::FIRST_SIZE..=1 << 16).contains(&size) {
        bail!(Arg, "{name}->struct_size is {size}; set it to sizeof the struct");
    }
    Ok(size)
}

/// Reads a struct that can grow. Null gives the defaults, as do the fields that an older caller
/// lacks. A newer caller is refused only if it sets a field that we lack.
pub(super) unsafe fn read_growable<T: Growable>(pointer: *const T, name: &str) -> Result<T> {
    let mut value = MaybeUninit::<T>::zeroed();
    if !pointer.is_null() {
        let size = declared_size(pointer, name)?;
        let (bytes, known) = (pointer.cast::<u8>(), size.min(size_of::<T>()));
        if slice::from_raw_parts(bytes.add(known), size - known).iter().any(|&byte| byte != 0) {
            bail!(Arg, "{name} sets a field that this version of rcgate does not have");
        }
        ptr::copy_nonoverlapping(bytes, value.as_mut_ptr().cast(), known);
    }
    Ok(value.assume_init())
}

/// Fills as much of a struct that can grow as both sides know, and zeros the rest. The caller's
/// `struct_size` stays.
pub(super) unsafe fn write_growable<T: Growable>(
    pointer: *mut T,
    name: &str,
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    declared_size(pointer, name)?;
    write_growable_array(pointer, 1, name, &[make()?])
}

/// The same for an array, whose first element gives the size of each.
pub(super) unsafe fn write_growable_array<T: Growable>(
    first: *mut T,
    capacity: usize,
    name: &str,
    values: &[T],
) -> Result<()> {
    if capacity == 0 {
        return Ok(());
    }
    let size = declared_size(first, name)?;
    let known = size.min(size_of::<T>());
    for (place, value) in values.iter().take(capacity).enumerate() {
        let element = first.cast::<u8>().add(place * size);
        ptr::copy_nonoverlapping(ptr::from_ref(value).cast(), element, known);
        element.add(known).write_bytes(0, size - known);
        element.cast::<usize>().write_unaligned(size);
    }
    Ok(())
}

/// Makes a handle that C owns until it goes to [`free_handle`].
pub fn into_handle<T>(value: T) -> *mut T {
    Arc::into_raw(Arc::new(value)).cast_mut()
}

/// Writes a new handle to `out`.
pub(super) unsafe fn new_handle<T>(
    out: *mut *mut T,
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    let out = output(out, "out")?;
    out.write(into_handle(make()?));
    Ok(())
}

/// Writes a new handle and keeps it [`held`], for a call that goes on to cause an event. The
/// event's collector may look at `out`.
pub(super) unsafe fn write_held<T>(out: *mut *mut T, value: T) -> Arc<T> {
    let handle = Arc::new(value);
    out.write(Arc::into_raw(handle.clone()).cast_mut());
    handle
}

/// Drops a handle, once no call has it [`held`]. Null is ignored.
pub unsafe fn free_handle<T>(handle: *mut T) {
    guard(|| {
        if !handle.is_null() {
            drop(Arc::from_raw(handle));
        }
        Ok(())
    });
}

/// A handle that an event carries. It is ours until [`Self::give`], and then C's to free.
pub(super) struct Gift<T> {
    handle: *mut T,
    is_given: Cell<bool>,
}

impl<T> Gift<T> {
    /// `own_pointer` picks the field in which the handle shows C its own address.
    pub(super) fn new(handle: T, own_pointer: fn(&mut T) -> &mut *mut T) -> Self {
        let handle = into_handle(handle);
        // SAFETY: it was just made, and nothing else points to it.
        *own_pointer(unsafe { &mut *handle }) = handle;
        Self { handle, is_given: Cell::new(false) }
    }

    /// Shows it, which is sound only while it has not been given.
    pub(super) fn peek(&self) -> &T {
        assert!(!self.is_given.get(), "C may have freed it");
        // SAFETY: it is still ours.
        unsafe { &*self.handle }
    }

    /// Gives it to C, with a pointer to the `part` that describes it.
    pub(super) fn give<P>(&self, part: fn(&T) -> &P) -> *const P {
        let part = ptr::from_ref(part(self.peek()));
        self.is_given.set(true);
        part
    }
}

impl<T> Drop for Gift<T> {
    fn drop(&mut self) {
        if !self.is_given.get() {
            // SAFETY: it is a handle, and C never had it.
            drop(unsafe { Arc::from_raw(self.handle) });
        }
    }
}

/// A pointer of the caller's that we only ever hand back.
#[derive(Clone, Copy)]
pub(super) struct Opaque(*mut c_void);

// SAFETY: we never read through it, and the header says which threads see it.
unsafe impl Send for Opaque {}
// SAFETY: as above.
unsafe impl Sync for Opaque {}

impl Opaque {
    pub(super) fn new(pointer: *mut c_void) -> Self {
        Self(pointer)
    }

    pub(super) fn get(self) -> *mut c_void {
        self.0
    }
}
