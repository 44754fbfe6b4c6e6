//! The caller's pointers, checked as far as they can be, and text on its way out.

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;
use std::slice;

use crate::status::{Failure, RINGWEIR_ERR_HOST, Result};

#[cold]
pub(crate) fn null(parameter: &str) -> Failure {
    Failure::usage(format_args!("`{parameter}` is NULL"))
}

/// Where a result goes. Take it before anything is done, so that a null pointer changes nothing.
#[inline(always)]
pub(crate) unsafe fn output<'a, T>(
    pointer: *mut T,
    parameter: &str,
) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: the caller's pointer is null or valid for a `T`, which need not be initialised.
    unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() }.ok_or_else(|| null(parameter))
}

/// Stores a result that the caller declines with a null pointer.
pub(crate) unsafe fn write_if_wanted<T>(pointer: *mut T, value: T) {
    if !pointer.is_null() {
        // SAFETY: the caller's pointer is valid for a `T`.
        unsafe { pointer.write(value) };
    }
}

/// `len` bytes. With none, the pointer may be null.
#[inline(always)]
pub(crate) unsafe fn bytes<'a>(data: *const c_void, len: usize) -> Result<&'a [u8]> {
    match len {
        0 => Ok(&[]),
        _ if data.is_null() => Err(null("data")),
        _ if len > isize::MAX as usize => Err(Failure::usage("`len` is negative")),
        // SAFETY: the caller's pointer is valid for `len` bytes.
        _ => Ok(unsafe { slice::from_raw_parts(data.cast(), len) }),
    }
}

unsafe fn c_str<'a>(pointer: *const c_char, parameter: &str) -> Result<&'a CStr> {
    // SAFETY: the caller's pointer is null or valid up to a NUL.
    (!pointer.is_null())
        .then(|| unsafe { CStr::from_ptr(pointer) })
        .ok_or_else(|| null(parameter))
}

pub(crate) unsafe fn text<'a>(pointer: *const c_char, parameter: &str) -> Result<&'a str> {
    // SAFETY: as this function.
    let text = unsafe { c_str(pointer, parameter) }?;
    (text.to_str())
        .map_err(|_| Failure::usage(format_args!("`{parameter}` is not UTF-8: {text:?}")))
}

pub(crate) unsafe fn optional_text<'a>(
    pointer: *const c_char,
    parameter: &str,
) -> Result<Option<&'a str>> {
    // SAFETY: as this function.
    (!pointer.is_null())
        .then(|| unsafe { text(pointer, parameter) })
        .transpose()
}

pub(crate) unsafe fn path<'a>(pointer: *const c_char, parameter: &str) -> Result<&'a Path> {
    // SAFETY: as this function.
    let bytes = unsafe { c_str(pointer, parameter) }?.to_bytes();
    Ok(Path::new(OsStr::from_bytes(bytes)))
}

/// A NUL, which a peer can put in a message, is spelled out so that it does not cut the text short.
pub(crate) fn c_string(text: impl Display) -> CString {
    CString::new(text.to_string().replace('\0', "\\0")).expect("no NUL is left")
}

/// A copy for the caller to `free`.
pub(crate) fn malloc_text(text: impl Display) -> Result<*mut c_char> {
    // SAFETY: the text ends with a NUL.
    let copy = unsafe { libc::strdup(c_string(text).as_ptr()) };
    (!copy.is_null())
        .then_some(copy)
        .ok_or_else(|| Failure::new(RINGWEIR_ERR_HOST, "out of memory"))
}

/// A struct that later versions make longer. A caller's may be longer or shorter than ours.
///
/// # Safety
/// It has no padding, so that no later field can hide in an older caller's `sizeof`. If it is read
/// from the caller, any bytes are a valid value.
pub(crate) unsafe trait Growable: Copy {
    /// Its size in the first version.
    const FIRST_SIZE: usize;
}

#[cold]
fn too_short(size: usize, first_size: usize) -> Failure {
    Failure::usage(format_args!(
        "`size` is {size}, but the struct has at least {first_size} bytes. Pass its sizeof"
    ))
}

/// The caller's struct, to be filled in.
pub(crate) struct StructOutput<T> {
    pointer: NonNull<T>,
    size: usize,
}

impl<T: Growable> StructOutput<T> {
    #[inline(always)]
    pub(crate) unsafe fn new(pointer: *mut T, size: usize, parameter: &str) -> Result<Self> {
        let pointer = NonNull::new(pointer).ok_or_else(|| null(parameter))?;
        if size < T::FIRST_SIZE {
            return Err(too_short(size, T::FIRST_SIZE));
        }
        Ok(StructOutput { pointer, size })
    }

    /// Writes the fields that both sides know, and zeroes those that only the caller does.
    #[inline(always)]
    pub(crate) fn write(self, value: T) {
        let (to, known) = (self.pointer.cast::<u8>(), self.size.min(size_of::<T>()));
        // SAFETY: the pointer is valid for `size` bytes, and `value` has no padding.
        unsafe {
            if known == size_of::<T>() {
                self.pointer.write(value);
            } else {
                to.copy_from_nonoverlapping(NonNull::from(&value).cast(), known);
            }
            if self.size > known {
                to.add(known).write_bytes(0, self.size - known);
            }
        }
    }
}

/// The caller's struct, with zeroes for what it lacks, unless the pointer is null. A field that only
/// the caller knows must be zero, since it would otherwise be ignored in silence.
pub(crate) unsafe fn struct_input<T: Growable>(
    pointer: *const T,
    size: usize,
) -> Result<Option<T>> {
    if pointer.is_null() {
        return Ok(None);
    }
    if size < T::FIRST_SIZE {
        return Err(too_short(size, T::FIRST_SIZE));
    }
    // SAFETY: the caller's pointer is valid for `size` bytes.
    let theirs = unsafe { bytes(pointer.cast(), size) }?;
    let (known, unknown) = theirs.split_at(size.min(size_of::<T>()));
    if unknown.iter().any(|byte| *byte != 0) {
        return Err(Failure::usage(
            "the struct sets a field that this version of the library lacks. Install a later one",
        ));
    }
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: `known` is no longer than `value`, and any bytes are a valid `T`.
    unsafe {
        (value.as_mut_ptr().cast::<u8>()).copy_from_nonoverlapping(known.as_ptr(), known.len());
        Ok(Some(value.assume_init()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // SAFETY: it is plain numbers, with no padding.
    unsafe impl Growable for [u32; 2] {
        const FIRST_SIZE: usize = 4;
    }

    fn written(size: usize) -> Option<[u32; 3]> {
        let mut theirs = [9; 3];
        // SAFETY: no test passes more than the array's size.
        let output = unsafe { StructOutput::new((&raw mut theirs).cast(), size, "theirs") };
        output.ok()?.write([1_u32, 2]);
        Some(theirs)
    }

    fn read(theirs: &[u32]) -> Option<[u32; 2]> {
        // SAFETY: the size is the slice's.
        unsafe { struct_input(theirs.as_ptr().cast(), size_of_val(theirs)) }.ok()?
    }

    #[test]
    fn an_older_caller_gets_its_fields_and_a_newer_one_gets_zeroes() {
        assert_eq!(written(3), None);
        assert_eq!(written(4), Some([1, 9, 9]));
        assert_eq!(written(8), Some([1, 2, 9]));
        assert_eq!(written(12), Some([1, 2, 0]));
    }

    #[test]
    fn an_older_caller_gives_zeroes_and_a_newer_one_must() {
        assert_eq!(read(&[]), None);
        assert_eq!(read(&[1]), Some([1, 0]));
        assert_eq!(read(&[1, 2, 0]), Some([1, 2]));
        assert_eq!(read(&[1, 2, 3]), None);
    }
}
