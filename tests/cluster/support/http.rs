//! HTTP/1.1 written out by hand, so that a test says every header that is sent.

use serde_json::Value;
use sillage_harness::{Node, within};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

/// An answer.
#[derive(Debug)]
pub struct Http {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Http {
    /// `Host` is the node's address unless `headers` has it.
    pub async fn send(node: &Node, line: &str, headers: &[&str], body: &str) -> Http {
        let host = format!("Host: {}", node.endpoint());
        let host = Some(&*host).filter(|_| !headers.iter().any(|one| one.starts_with("Host:")));
        let headers = Vec::from_iter(host.iter().chain(headers).copied());
        let socket = TcpStream::connect(node.endpoint()).await.unwrap();
        Http::over(socket, line, &headers, body).await.expect("an answer")
    }

    /// `None` if the connection ends with no answer.
    pub async fn over(
        mut socket: impl AsyncRead + AsyncWrite + Unpin,
        line: &str,
        headers: &[&str],
        body: &str,
    ) -> Option<Http> {
        let (headers, size) = (headers.join("\r\n"), body.len());
        let request = format!(
            "{line} HTTP/1.1\r\n{headers}\r\nConnection: close\r\nContent-Length: {size}\r\n\r\n{body}"
        );
        // A refusal can come, and the connection end, before the whole request has gone.
        let mut answer = Vec::new();
        let _ = socket.write_all(request.as_bytes()).await;
        let _ = within("an answer", socket.read_to_end(&mut answer)).await;
        let (head, body) = std::str::from_utf8(&answer).ok()?.split_once("\r\n\r\n")?;
        Some(Http { status: head.get(9..12)?.parse().ok()?, head: head.into(), body: body.into() })
    }

    pub async fn get(node: &Node, path: &str, headers: &[&str]) -> Http {
        Http::send(node, &format!("GET {path}"), headers, "").await
    }

    /// Calls `Service/Method` in JSON.
    pub async fn call(node: &Node, method: &str, headers: &[&str], body: &str) -> Http {
        let headers = [headers, &["Content-Type: application/json"]].concat();
        Http::send(node, &format!("POST /sillage.v1.{method}"), &headers, body).await
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).expect(&self.body)
    }

    /// The status, and the reason of an error.
    pub fn refusal(&self) -> (u16, String) {
        (self.status, self.json()["reason"].as_str().expect(&self.body).into())
    }
}
