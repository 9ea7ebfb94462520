//! Tells a model's file from what a server or a proxy has sent in its place.

use std::path::Path;
use std::{fs, io};

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA256};
use serde_json::Value;

use crate::checkpoint::gguf::{MAGIC, naming};

/// No error page is longer than so many bytes.
const PAGE_BYTES: u64 = 1 << 20;
/// An error in JSON has one of these keys, and no file of a model does.
const ERROR_KEYS: [&str; 7] = ["error", "errors", "detail", "message", "msg", "status", "code"];

/// Hashes a file in each way that its ETag may have been made.
pub(super) struct Checksum<'a> {
    etag: &'a str,
    hashes: Vec<Context>,
}

impl<'a> Checksum<'a> {
    /// The hub names a large file by its SHA-256, and a small one as Git does, by the SHA-1 of its
    /// size and contents. Some mirrors take the SHA-1 of the contents alone.
    pub fn new(etag: &'a str, size: Option<u64>) -> Self {
        let is_hex = etag.bytes().all(|byte| byte.is_ascii_hexdigit());
        let hashes = match (etag.len(), size) {
            (64, _) if is_hex => vec![Context::new(&SHA256)],
            (40, Some(size)) if is_hex => {
                let mut git = Context::new(&SHA1);
                git.update(format!("blob {size}\0").as_bytes());
                vec![git, Context::new(&SHA1)]
            }
            _ => Vec::new(),
        };
        Self { etag, hashes }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.hashes.iter_mut().for_each(|hash| hash.update(bytes));
    }

    /// Says whether the bytes are the file's, or gives `None` if the ETag is no hash.
    pub fn matches(self) -> Option<bool> {
        let hex = |hash: Context| -> String {
            hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
        };
        let hashes = self.hashes.into_iter();
        hashes.map(|hash| hex(hash).eq_ignore_ascii_case(self.etag)).reduce(|a, b| a || b)
    }
}

/// Says whether `path` holds something else than the file `name`. Some clients, among them earlier
/// versions of this one, stored a server's error page as the file.
///
/// A wrong hash alone does not count, since people edit configs and templates in the cache.
pub(super) fn is_error_page(path: &Path, name: &str) -> bool {
    let check = || -> io::Result<bool> {
        let size = fs::metadata(path)?.len();
        if size > PAGE_BYTES {
            return Ok(false);
        }
        let bytes = fs::read(path)?;
        if looks_like(name, &bytes) {
            return Ok(false);
        }
        // A file's link leads to a blob that is named by its ETag.
        let blob = fs::canonicalize(path)?;
        let etag = blob.file_name().unwrap_or_default().to_string_lossy();
        let mut checksum = Checksum::new(&etag, Some(size));
        checksum.update(&bytes);
        Ok(checksum.matches() != Some(true))
    };
    check().unwrap_or(false)
}

/// Says whether the bytes are of the format that the name promises, and are no error in JSON.
fn looks_like(name: &str, bytes: &[u8]) -> bool {
    if name.ends_with(".safetensors") {
        return safetensors::SafeTensors::read_metadata(bytes).is_ok();
    }
    if naming::is_gguf(name) {
        return bytes.starts_with(MAGIC);
    }
    let text = String::from_utf8_lossy(bytes).to_ascii_lowercase();
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if name.ends_with(".jinja") {
        let is_html = ["<html", "<!doctype"].iter().any(|tag| text.starts_with(tag));
        return !is_html
            && text.contains("messages")
            && (text.contains("{%") || text.contains("{{"));
    }
    let json: Value = serde_json::from_str(text).unwrap_or_default();
    text.starts_with(['{', '[']) && ERROR_KEYS.iter().all(|key| json.get(key).is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_in_json_is_no_config() {
        for page in
            [r#"{"error": "Busy"}"#, r#"{"code": 503, "reason": "Busy"}"#, r#"{"Msg": "Busy"}"#]
        {
            assert!(!looks_like("tokenizer_config.json", page.as_bytes()), "{page}");
        }
        assert!(looks_like("tokenizer_config.json", br#"{"eos_token": "code"}"#));
    }

    /// The hashes of `{}` are from `git hash-object`, `sha1sum` and `sha256sum`.
    #[test]
    fn etag_is_checked_if_it_is_a_hash() {
        let matches = |etag, bytes: &[u8]| {
            let mut checksum = Checksum::new(etag, Some(2));
            bytes.chunks(1).for_each(|piece| checksum.update(piece));
            checksum.matches()
        };
        for etag in [
            "9e26dfeeb6e641a33dae4961196235bdb965b21b",
            "bf21a9e8fbc5a3846fb05b4fa0859e0917b2202f",
            "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a",
        ] {
            assert_eq!([matches(etag, b"{}"), matches(etag, b"[]")], [Some(true), Some(false)]);
        }
        assert_eq!(matches("5f3c-1a2b", b"{}"), None);
    }
}
