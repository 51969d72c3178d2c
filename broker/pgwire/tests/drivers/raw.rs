//! A client that sends any bytes, and tells answers as short text: each message's type, with what
//! matters of it in parentheses.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};

use crate::server::{DEADLINE, Server};

pub const VERSION: u32 = 3 << 16;

pub fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

/// A message from before the login, which has a code in place of a type.
pub fn opening(code: u32, body: &[u8]) -> Vec<u8> {
    message(0, &[&code.to_be_bytes(), body].concat()).split_off(1)
}

pub fn query(sql: &str) -> Vec<u8> {
    message(b'Q', format!("{sql}\0").as_bytes())
}

pub fn parse(name: &str, sql: &str) -> Vec<u8> {
    message(b'P', format!("{name}\0{sql}\0\0\0").as_bytes())
}

pub fn bind(portal: &str, statement: &str) -> Vec<u8> {
    message(b'B', format!("{portal}\0{statement}\0\0\0\0\0\0\0").as_bytes())
}

/// Binds the unnamed statement to one value. Formats are 0 for text and 1 for binary.
pub fn bind_value(format: u8, value: &[u8], result_format: u8) -> Vec<u8> {
    let (head, length) = ([0, 0, 0, 1, 0, format, 0, 1], (value.len() as u32).to_be_bytes());
    message(b'B', &[&head[..], &length, value, &[0, 1, 0, result_format]].concat())
}

pub fn execute(portal: &str, rows: u32) -> Vec<u8> {
    message(b'E', &[portal.as_bytes(), &[0], &rows.to_be_bytes()].concat())
}

pub fn sync() -> Vec<u8> {
    message(b'S', b"")
}

pub struct Raw {
    pub socket: BufReader<TcpStream>,
    /// The key for a cancel request.
    pub key: Vec<u8>,
    /// The whole of the last error.
    pub error: String,
    /// The first value of the last row.
    pub value: Vec<u8>,
}

impl Raw {
    pub async fn connect(server: &Server) -> Raw {
        let socket = BufReader::new(TcpStream::connect(server.address).await.unwrap());
        socket.get_ref().set_nodelay(true).unwrap();
        Raw { socket, key: Vec::new(), error: String::new(), value: Vec::new() }
    }

    pub async fn log_in(server: &Server) -> Raw {
        let mut raw = Raw::connect(server).await;
        assert_eq!(raw.ask([opening(VERSION, b"user\0admin\0\0")]).await, "R K Z(I)");
        raw
    }

    pub async fn send(&mut self, messages: impl AsRef<[Vec<u8>]>) {
        self.socket.write_all(&messages.as_ref().concat()).await.unwrap();
    }

    pub async fn ask(&mut self, messages: impl AsRef<[Vec<u8>]>) -> String {
        self.send(messages).await;
        self.answers().await
    }

    /// Reads until the server is ready, or has closed. Leaves its settings out.
    pub async fn answers(&mut self) -> String {
        let mut answers = Vec::new();
        while !answers.last().is_some_and(|last: &String| last.starts_with(['Z', '.'])) {
            answers.extend(Some(self.answer().await).filter(|answer| answer != "S"));
        }
        answers.join(" ")
    }

    /// Reads one message. A dot stands for the end of the connection.
    pub async fn answer(&mut self) -> String {
        let Ok(kind) = timeout(DEADLINE, self.socket.read_u8()).await.unwrap() else {
            return ".".into();
        };
        let mut body = vec![0; self.socket.read_u32().await.unwrap() as usize - 4];
        self.socket.read_exact(&mut body).await.unwrap();
        let text = String::from_utf8_lossy(&body);
        let field = |code| text.split('\0').find_map(|field| field.strip_prefix(code)).unwrap();
        let detail = match kind {
            b'Z' | b'C' => text.trim_end_matches('\0').to_owned(),
            b'N' => field('M').to_owned(),
            b'E' => {
                self.error = text.to_string();
                field('C').to_owned()
            }
            b'D' => {
                let length = i32::from_be_bytes(body[2..6].try_into().unwrap());
                self.value = body[6..6 + length.max(0) as usize].to_vec();
                String::from_utf8_lossy(&self.value).into_owned()
            }
            b'K' => {
                self.key = body;
                return "K".into();
            }
            _ => return char::from(kind).into(),
        };
        format!("{}({detail})", char::from(kind))
    }
}
