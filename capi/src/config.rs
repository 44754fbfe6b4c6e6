//! A node's settings, by key.

use std::ffi::c_char;
use std::sync::{Mutex, PoisonError};

use ringweir::{Config, ConfigError, Tls};

use crate::handle::{Kind, Named, SharedTable, ringweir_config};
use crate::pointer::{self, malloc_text, output, text};
use crate::status::{Result, guard, ringweir_status};

static CONFIGS: SharedTable<Mutex<Config>> = SharedTable::new();

impl Named for Mutex<Config> {
    const KIND: Kind = Kind::Config;
}

pub(crate) fn copy_of(config: ringweir_config) -> Result<Config> {
    let entry = CONFIGS.get(config)?;
    let config = entry.lock().unwrap_or_else(PoisonError::into_inner);
    Ok(config.clone())
}

/// A change that fails leaves the settings as they were.
fn change(
    config: ringweir_config,
    change: impl FnOnce(Config) -> std::result::Result<Config, ConfigError>,
) -> Result {
    let entry = CONFIGS.get(config)?;
    let mut config = entry.lock().unwrap_or_else(PoisonError::into_inner);
    *config = change(config.clone())?;
    Ok(())
}

/// Makes a config that has every default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_config_new(config: *mut ringweir_config) -> ringweir_status {
    guard(|| {
        // SAFETY: the caller's pointer.
        let config = unsafe { output(config, "config") }?;
        config.write(CONFIGS.insert(Mutex::default())?);
        Ok(())
    })
}

/// Sets a key of docs/configuration.md, such as "ringweir.cores" to "2-3". After an error the
/// config is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_config_set(
    config: ringweir_config,
    key: *const c_char,
    value: *const c_char,
) -> ringweir_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (key, value) = unsafe { (text(key, "key")?, text(value, "value")?) };
        change(config, |config| config.set(key, value))
    })
}

/// Sets the keys that a YAML file has. Unless `warnings` is NULL, it gets a line for each thing that
/// looked like a mistake in the config's files.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_config_read_file(
    config: ringweir_config,
    path: *const c_char,
    warnings: *mut *mut c_char,
) -> ringweir_status {
    guard(|| {
        // SAFETY: the caller's pointer.
        let path = unsafe { pointer::path(path, "path") }?;
        change(config, |config| config.with_yaml_file(path))?;
        if !warnings.is_null() {
            let config = copy_of(config)?;
            let lines = config.warnings().iter().map(|it| format!("{it}\n"));
            // SAFETY: the caller's pointer.
            unsafe { warnings.write(malloc_text(lines.collect::<String>())?) };
        }
        Ok(())
    })
}

/// Puts every TCP link under mutual TLS. Each argument is the path of a PEM file: the node's
/// certificate, its key, and the authority of its peers. The node follows changes to the files.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringweir_config_set_tls(
    config: ringweir_config,
    certificate: *const c_char,
    key: *const c_char,
    authority: *const c_char,
) -> ringweir_status {
    guard(|| {
        // SAFETY: the caller's pointers.
        let (certificate, key, authority) = unsafe {
            (
                pointer::path(certificate, "certificate")?,
                pointer::path(key, "key")?,
                pointer::path(authority, "authority")?,
            )
        };
        change(config, |config| {
            Ok(config.tls(Tls::from_files(certificate, key, authority)?))
        })
    })
}

/// Frees a config. Nodes that were made from it go on.
#[unsafe(no_mangle)]
pub extern "C" fn ringweir_config_free(config: ringweir_config) -> ringweir_status {
    guard(|| CONFIGS.remove(config))
}
