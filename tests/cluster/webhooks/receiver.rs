//! A receiver on loopback, which checks each request's signature and answers as a test says.

use std::{sync::Arc, time::Instant};

use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use parking_lot::Mutex;
use ring::hmac;
use serde_json::Value as Json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

pub const SECRET: &[u8] = b"a secret of just 32 bytes, here.";
pub const OK: &str = "204 No Content";

#[derive(Clone, Debug)]
pub struct Request {
    pub id: String,
    pub path: String,
    pub body: Json,
    pub at: Instant,
    pub is_signed: bool,
    pub is_taken: bool,
}

impl Request {
    pub fn changes(&self) -> &[Json] {
        self.body["data"]["changes"].as_array().unwrap()
    }
}

/// Gives a status and any headers. `None` ends the connection with no answer.
type Policy = Box<dyn FnMut(&Request) -> Option<String> + Send>;

struct Shared {
    requests: Vec<Request>,
    policy: Policy,
}

pub struct Receiver {
    pub url: String,
    shared: Arc<Mutex<Shared>>,
    _task: JoinSet<()>,
}

async fn serve(socket: TcpStream, shared: Arc<Mutex<Shared>>) -> Option<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            socket.read_line(&mut head).await.ok().filter(|bytes| *bytes > 0)?;
        }
        let header =
            |name: &str| head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        let mut body = vec![0; header("content-length")?.parse().ok()?];
        socket.read_exact(&mut body).await.ok()?;
        let (id, time) = (header("webhook-id")?, header("webhook-timestamp")?);
        let signed = [format!("{id}.{time}.").as_bytes(), &body].concat();
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SECRET), &signed);
        let mut request = Request {
            id: id.into(),
            path: head.split(' ').nth(1)?.into(),
            body: serde_json::from_slice(&body).ok()?,
            at: Instant::now(),
            is_signed: header("webhook-signature")? == format!("v1,{}", BASE64.encode(signature)),
            is_taken: false,
        };
        let answer = {
            let mut shared = shared.lock();
            let answer = (shared.policy)(&request);
            request.is_taken = answer.as_deref() == Some(OK);
            shared.requests.push(request);
            answer?
        };
        let text = if answer == OK { "" } else { "not\nthat" };
        let response = format!("HTTP/1.1 {answer}\r\ncontent-length: {}\r\n\r\n{text}", text.len());
        socket.write_all(response.as_bytes()).await.ok()?;
    }
}

impl Receiver {
    /// It takes everything.
    pub async fn start() -> Receiver {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hook?token=hidden", listener.local_addr().unwrap());
        let shared = Arc::new(Mutex::new(Shared {
            requests: Vec::new(),
            policy: Box::new(|_| Some(OK.into())),
        }));
        let (mut task, theirs) = (JoinSet::new(), shared.clone());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(serve(socket, theirs.clone()));
            }
        });
        Receiver { url, shared, _task: task }
    }

    pub fn answer(&self, policy: impl FnMut(&Request) -> Option<String> + Send + 'static) {
        self.shared.lock().policy = Box::new(policy);
    }

    pub fn requests(&self) -> Vec<Request> {
        let requests = self.shared.lock().requests.clone();
        assert!(requests.iter().all(|own| own.is_signed && own.path == "/hook?token=hidden"));
        requests
    }

    /// The changes that it has taken. It knows a batch that comes again by its id.
    pub fn taken(&self) -> Vec<Json> {
        let mut seen = std::collections::BTreeSet::new();
        let requests =
            self.requests().into_iter().filter(|own| own.is_taken && seen.insert(own.id.clone()));
        requests.flat_map(|own| own.changes().to_vec()).collect()
    }
}
