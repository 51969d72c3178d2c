//! Self-signed TLS certificates for the external databases of a test, made by `openssl`.

use std::path::Path;

/// Makes `server.crt` and `other.crt` for 127.0.0.1, each with its `.key`.
pub fn make_certificates(folder: &Path) {
    for name in ["server", "other"] {
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -keyout {name}.key -out {name}.crt -addext subjectAltName=IP:127.0.0.1 \
             -addext basicConstraints=critical,CA:FALSE"
        );
        let made = std::process::Command::new("openssl")
            .current_dir(folder)
            .args(request.split(' '))
            .output();
        assert!(made.expect("openssl on the PATH").status.success());
    }
}
