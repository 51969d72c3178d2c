//! A Java program that is compiled against Debezium's jars, which include Kafka's client.

use std::{env, ffi::OsString, fs, path::PathBuf};

use tempfile::TempDir;
use tokio::process::Command;

use super::within;

/// Names the folder of the jars.
const JARS: &str = "SILLAGE_TEST_DEBEZIUM";

pub struct Java {
    class: &'static str,
    class_path: OsString,
    pub folder: TempDir,
}

impl Java {
    pub async fn compile(class: &'static str, source: &str) -> Java {
        let folder = TempDir::new().unwrap();
        let jars = PathBuf::from(env::var_os(JARS).expect(JARS)).join("*");
        let class_path = env::join_paths([folder.path(), &jars]).unwrap();
        let file = folder.path().join(format!("{class}.java"));
        fs::write(&file, source).unwrap();
        let mut javac = Command::new("javac");
        javac.args(["-Xlint:all,-path", "-Werror", "-proc:none", "-cp"]).arg(&class_path).arg(file);
        let output = within("javac", javac.output()).await.expect("a JDK on the PATH");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Java { class, class_path, folder }
    }

    pub fn command(&self) -> Command {
        let mut java = Command::new("java");
        // Debezium's session takes the zone of the JVM, and prints ranges in it.
        java.args(["-Duser.timezone=UTC", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp"]);
        java.arg(&self.class_path).arg(self.class).current_dir(&self.folder).kill_on_drop(true);
        java
    }
}
