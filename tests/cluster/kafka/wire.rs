//! Requests that no client would send. Each costs its connection at most.

use bytes::BufMut;
use fastrand::Rng;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::*;

/// A key, a version, and the fields of a valid request: `b`, `h`, `i` and `l` are numbers of 1 to 8 bytes, `1` starts an array of
/// one, `t` is the topic, `s` another text, `e` an empty one, and `x` some bytes.
const REQUESTS: [(i16, i16, &str); 21] = [
    (0, 8, "ehi1t1ix"),
    (1, 4, "iiiib1t1ili"),
    (1, 11, "iiiibii1t1iilliie"),
    (2, 5, "ib1t1iil"),
    (3, 8, "1tbbb"),
    (8, 7, "sieh1t1ilis"),
    (9, 5, "s1t1i"),
    (10, 2, "sb"),
    (11, 5, "siiehs1sx"),
    (12, 3, "sish"),
    (13, 3, "s1sh"),
    (14, 3, "sish1sx"),
    (15, 4, "1sb"),
    (16, 2, ""),
    (17, 1, "s"),
    (18, 2, ""),
    (19, 4, "1sihiiib"),
    (22, 1, "ei"),
    (32, 2, "1bt1sb"),
    (36, 1, "x"),
    (42, 1, "1s"),
];

/// With no `random` its numbers are 0, and otherwise some are at the edges of their types.
fn request((key, version, fields): (i16, i16, &str), mut random: Option<&mut Rng>) -> Vec<u8> {
    let mut out = [key, version, 0, 7, 0].map(i16::to_be_bytes).concat();
    for field in fields.bytes() {
        let mut number = |bytes: usize| {
            let most = i64::MAX >> (64 - 8 * bytes);
            let edges = [0, 0, 0, 0, 1, 2, -1, -2, 6000, most, !most];
            out.put_int(
                random.as_mut().map_or(0, |random| edges[random.usize(..edges.len())]),
                bytes,
            )
        };
        match field {
            b'b' => number(1),
            b'h' => number(2),
            b'i' => number(4),
            b'l' => number(8),
            b'1' => out.put_i32(1),
            b't' => out.extend([&[0, TOPIC.len() as u8], TOPIC.as_bytes()].concat()),
            b's' => out.extend(b"\0\x05PLAIN"),
            b'e' => out.put_i16(0),
            b'x' => out.extend(b"\0\0\0\x04\0a\0b"),
            _ => {}
        }
    }
    out
}

/// The response, or `None` if the connection has ended.
async fn ask(socket: &mut TcpStream, request: &[u8]) -> Option<Vec<u8>> {
    socket.write_all(&[&(request.len() as u32).to_be_bytes(), request].concat()).await.ok()?;
    let mut response = vec![0; socket.read_u32().await.ok()? as usize];
    socket.read_exact(&mut response).await.ok().map(|_| response)
}

#[tokio::test]
async fn a_malformed_or_oversized_request_costs_only_its_connection() {
    let (mut cluster, client, _) = start(1).await;
    commit(&client, insert(1, "a")).await;
    run(&cluster, "topic add --table t").await;
    let address = cluster[0].kafka_address();
    let connect = async || TcpStream::connect(&address).await.unwrap();
    let (mut bystander, fetch) = (connect().await, request(REQUESTS[1], None));
    let records = ask(&mut bystander, &fetch).await.unwrap();
    assert!(String::from_utf8_lossy(&records).contains(r#""after":{"id":1,"v":"a"}"#));

    for start in
        [&b"\x7f\xff\xff\xff"[..], b"\xff\xff\xff\xff", b"\0\x40\0\x01", b"GET / HTTP/1.1\r\n\r\n"]
    {
        let mut socket = connect().await;
        ask(&mut socket, &fetch).await.unwrap();
        socket.write_all(start).await.unwrap();
        assert!(within("the connection to end", socket.read_u8()).await.is_err());
    }

    let seeds = std::env::var("SILLAGE_TEST_REQUESTS").map_or(3000, |count| count.parse().unwrap());
    let (mut answered, mut ended) = (0, 0);
    for seed in 0..seeds {
        let random = &mut Rng::with_seed(seed);
        let mut bytes = request(REQUESTS[random.usize(..REQUESTS.len())], Some(random));
        for _ in 0..random.usize(..3) {
            let place = random.usize(..bytes.len());
            match random.u8(..4) {
                0 => bytes.truncate(place + 1),
                1 => bytes.insert(place, random.u8(..)),
                2 => bytes[place] = [0, 0x7f, 0xff][random.usize(..3)],
                _ => bytes[place] ^= 1 << random.u8(..8),
            }
        }
        // A fetch or a join may rightly wait.
        let mut socket = connect().await;
        match tokio::time::timeout(std::time::Duration::from_millis(50), ask(&mut socket, &bytes))
            .await
        {
            Ok(Some(_)) => answered += 1,
            Ok(None) => ended += 1,
            Err(_) => {}
        }
        assert!(cluster[0].is_running(), "seed {seed}");
    }
    assert!(answered > 0 && ended > 0, "{answered} {ended}");
    assert_eq!(ask(&mut bystander, &fetch).await, Some(records));
    assert!(!cluster[0].log().contains("panicked"));
    client.list_consumers().await.unwrap();
    run(&cluster, "cleanup --before now --force").await;
}
