//! Strings in fields of a fixed size.

use core::fmt::{self, Write};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A string in a field of `N` bytes.
///
/// It may come from a peer, so `Display` escapes whatever a terminal would act on.
///
/// ```
/// use ripstop_spec::Text;
///
/// assert_eq!(Text::<8>::padded("a\x1b[2J").to_string(), "a\\u{1b}[2J");
/// ```
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Text<const N: usize>(pub [u8; N]);

impl<const N: usize> Text<N> {
    /// As much of `text` as fits, then spaces: the form of the specification's ASCII fields.
    pub fn padded(text: &str) -> Self {
        Self::filled(text, b' ')
    }

    /// As much of `text` as fits, then zeroes: the form of an NQN.
    pub fn terminated(text: &str) -> Self {
        Self::filled(text, 0)
    }

    fn filled(text: &str, filler: u8) -> Self {
        Self(core::array::from_fn(|i| text.as_bytes().get(i).copied().unwrap_or(filler)))
    }

    /// The bytes before the terminator or the padding.
    pub fn trimmed(&self) -> &[u8] {
        let end = self.0.iter().position(|&byte| byte == 0).unwrap_or(N);
        self.0[..end].trim_ascii_end()
    }
}

impl<const N: usize> fmt::Display for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.trimmed().utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '\'' | '"' => f.write_char(character)?,
                    _ => character.escape_debug().fmt(f)?,
                }
            }
            chunk.invalid().escape_ascii().fmt(f)?;
        }
        Ok(())
    }
}

impl<const N: usize> fmt::Debug for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}
