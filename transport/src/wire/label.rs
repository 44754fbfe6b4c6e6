//! The text that a dialler gives its link, as the hello carries it.

use std::sync::Arc;

use crate::Error;

pub(crate) const LABEL_BYTES: usize = 40;

/// UTF-8, padded with zeros. A link with no label has only zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label(pub(crate) [u8; LABEL_BYTES]);

impl Label {
    pub(crate) const NONE: Label = Label([0; LABEL_BYTES]);

    pub(crate) fn new(text: &str) -> Result<Label, Error> {
        if !(1..=LABEL_BYTES).contains(&text.len()) || text.contains(char::is_control) {
            return Err(Error::usage(format!(
                "a label has 1 to {LABEL_BYTES} bytes and no control character, unlike {text:?}. \
                 Send more on a channel"
            )));
        }
        let mut label = Label::NONE;
        label.0[..text.len()].copy_from_slice(text.as_bytes());
        Ok(label)
    }

    /// What [`new`](Self::new) would refuse is replaced, so that a peer's label is safe to print.
    pub(crate) fn text(&self) -> Option<Arc<str>> {
        let len = self.0.iter().rposition(|byte| *byte != 0)? + 1;
        let text = String::from_utf8_lossy(&self.0[..len]);
        Some(text.replace(char::is_control, "\u{fffd}").into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_keeps_its_text_or_is_refused() {
        for text in ["a", "zürich 7", &"x".repeat(40)] {
            assert_eq!(Label::new(text).unwrap().text().as_deref(), Some(text));
        }
        for text in ["", "a\nb", "a\0", &"ü".repeat(21)] {
            assert!(Label::new(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_peers_bytes_become_printable_text() {
        let mut label = Label::NONE;
        assert_eq!(label.text(), None);
        label.0[..5].copy_from_slice(b"a\x1b\0\xffb");
        assert_eq!(label.text().as_deref(), Some("a\u{fffd}\u{fffd}\u{fffd}b"));
    }
}
