//! Who may make calls over HTTP.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use subtle::{Choice, ConstantTimeEq};

/// Users and their passwords, for HTTP's basic authentication.
#[derive(Clone)]
pub struct Credentials {
    /// Digests are all of one length, so comparing them does not give away a password's.
    digests: Vec<[u8; 32]>,
}

impl Credentials {
    /// Reads a file with one `user:password` on each line. Lines that start with `#` are comments.
    ///
    /// The file must be closed to its group and to others.
    pub fn read(path: &Path) -> io::Result<Self> {
        read_private(path).and_then(|text| Self::parse(&text)).map_err(|error| {
            let message = format!("cannot use the credentials in {}: {error}", path.display());
            io::Error::new(error.kind(), message)
        })
    }

    pub(crate) fn parse(text: &str) -> io::Result<Self> {
        let invalid = |problem| io::Error::new(ErrorKind::InvalidData, problem);
        let mut digests = Vec::new();
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1_u64..) {
            if line.trim().is_empty() || line.trim_start().starts_with('#') {
                continue;
            }
            let missing = match line.split_once(':') {
                None => "colon",
                Some(("", _)) => "user",
                Some((_, password)) if password.trim().is_empty() => "password",
                Some(_) => {
                    digests.push(Sha256::digest(line).into());
                    continue;
                }
            };
            return Err(invalid(format!("line {number} has no {missing}; write user:password")));
        }
        if digests.is_empty() {
            return Err(invalid("it names no user; add a line with user:password".into()));
        }
        Ok(Self { digests })
    }

    /// Whether the value of an `Authorization` header names a user with the right password.
    pub(crate) fn accept(&self, authorization: &str) -> bool {
        let Some((scheme, token)) = authorization.split_once(' ') else { return false };
        let Ok(offered) = BASE64_STANDARD.decode(token.trim_start()) else { return false };
        let offered: [u8; 32] = Sha256::digest(offered).into();
        let known = self.digests.iter().fold(Choice::from(0), |any, one| any | one.ct_eq(&offered));
        scheme.eq_ignore_ascii_case("Basic") && known.into()
    }
}

fn read_private(path: &Path) -> io::Result<String> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_dir() && metadata.mode() & 0o066 != 0 {
        let problem = "other users can read or change the file; run `chmod 600` on it";
        return Err(io::Error::new(ErrorKind::PermissionDenied, problem));
    }
    io::read_to_string(file)
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}
