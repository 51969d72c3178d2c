//! A client's credentials. There is no login call: every call carries them as `authorization`
//! metadata.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use sillage_proto::excerpt;
use tonic::metadata::AsciiMetadataValue;

use crate::{Error, Result};

/// A password or a token. Its `Debug` output hides the secret.
#[derive(Clone)]
pub(crate) enum Login {
    Password { user: String, password: String },
    Token(String),
}

impl Login {
    /// Builds the value of `authorization`. No error message quotes a secret.
    pub(crate) fn metadata(&self) -> Result<AsciiMetadataValue> {
        let bad_token = || {
            Error::invalid("a token is ASCII letters, digits and signs, with no spaces; check it")
        };
        let text = match self {
            Login::Password { user, .. } if user.is_empty() || user.contains(':') => {
                let user = excerpt(user);
                let message = format!("{user} is not a user's name; give one that has no colon");
                return Err(Error::invalid(message));
            }
            Login::Password { user, password } => {
                format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
            }
            Login::Token(token) => {
                if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                    return Err(bad_token());
                }
                format!("Bearer {token}")
            }
        };
        let mut value = AsciiMetadataValue::try_from(text).map_err(|_| bad_token())?;
        value.set_sensitive(true);
        Ok(value)
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Login::Password { user, .. } => {
                f.debug_struct("Password").field("user", user).finish_non_exhaustive()
            }
            Login::Token(_) => f.debug_tuple("Token").finish_non_exhaustive(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Client;

    fn password(user: &str, password: &str) -> Result<AsciiMetadataValue> {
        Login::Password { user: user.into(), password: password.into() }.metadata()
    }

    #[test]
    fn a_login_is_basic_or_bearer() {
        assert_eq!(password("ada", "p:é").unwrap(), "Basic YWRhOnA6w6k=");
        assert_eq!(password("ada", "").unwrap(), "Basic YWRhOg==");
        assert_eq!(Login::Token("a-1".into()).metadata().unwrap(), "Bearer a-1");
        assert!(password("ada", "p").unwrap().is_sensitive());
        assert!(password("a:b", "p").is_err() && password("", "p").is_err());
    }

    #[test]
    fn no_secret_is_shown() {
        let builder = || Client::builder(["db:1"]);
        for builder in [builder().password("ada", "hush"), builder().token("hush")] {
            assert!(!format!("{builder:?} {:?}", builder.clone().build()).contains("hush"));
        }
        assert!(!builder().token("hush\n").build().unwrap_err().message.contains("hush"));
    }
}
