//! TLS certificates for the external databases of a test, made by `openssl` as their users would.

use std::{fs, path::Path, process::Command};

const EC: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

/// What to ask of `openssl x509 -req`.
#[derive(Clone, Copy)]
pub struct Certificate<'a> {
    /// Its files are `NAME.crt` and `NAME.key`.
    pub name: &'a str,
    /// The `CN` of its subject.
    pub common_name: &'a str,
    /// The name of the certificate that signs it. With none, it signs itself.
    pub issuer: Option<&'a str>,
    /// Lines of an extensions file. With none, OpenSSL before 3.2 makes X.509 version 1.
    pub extensions: &'a str,
    /// What follows `-newkey`.
    pub key: &'a str,
    /// How long it lasts. With -1 it has expired.
    pub days: i32,
}

impl<'a> Certificate<'a> {
    /// A self-signed one for a month, with a P-256 key and no extensions.
    pub fn new(name: &'a str, common_name: &'a str) -> Certificate<'a> {
        Certificate { name, common_name, issuer: None, extensions: "", key: EC, days: 30 }
    }

    /// Sets its issuer.
    pub fn by(self, issuer: &'a str) -> Certificate<'a> {
        Certificate { issuer: Some(issuer), ..self }
    }

    /// Sets its extensions.
    pub fn with(self, extensions: &'a str) -> Certificate<'a> {
        Certificate { extensions, ..self }
    }

    /// Writes its files to a folder, which has those of its issuer.
    pub fn make(self, folder: &Path) {
        let Certificate { name, common_name, issuer, extensions, key, days } = self;
        let openssl = |words: String| {
            let made = Command::new("openssl").current_dir(folder).args(words.split(' ')).output();
            let made = made.expect("openssl on the PATH");
            assert!(made.status.success(), "{words}: {}", String::from_utf8_lossy(&made.stderr));
        };
        openssl(format!(
            "req -new -newkey {key} -nodes -subj /CN={common_name} -keyout {name}.key -out {name}.csr"
        ));
        let mut signing = match issuer {
            Some(issuer) => format!("-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial"),
            None => format!("-signkey {name}.key"),
        };
        if !extensions.is_empty() {
            fs::write(folder.join(format!("{name}.ext")), extensions).unwrap();
            signing += &format!(" -extfile {name}.ext");
        }
        openssl(format!("x509 -req -in {name}.csr -days {days} {signing} -out {name}.crt"));
    }
}

/// Makes the self-signed `server.crt` and `other.crt` for 127.0.0.1, each with its `.key`.
pub fn make_certificates(folder: &Path) {
    let extensions = "subjectAltName=IP:127.0.0.1\nbasicConstraints=critical,CA:FALSE";
    for name in ["server", "other"] {
        Certificate::new(name, name).with(extensions).make(folder);
    }
}
