//! An HTTP server on loopback that treats each request as a test tells it to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub enum Action {
    /// Reads the body, and replies with this status and body.
    Reply(u16, Vec<u8>),
    /// Closes the connection without reading the body.
    Close,
}

pub const ACCEPT: Action = Action::Reply(200, Vec::new());

#[derive(Default)]
struct Seen {
    lengths: Vec<usize>,
    accepted: Vec<Vec<u8>>,
}

pub struct Server {
    pub url: String,
    seen: Arc<Mutex<Seen>>,
}

impl Server {
    /// `decide` is given each request's number, from 0, and the length of its body.
    pub fn start(decide: impl Fn(usize, usize) -> Action + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let seen = Arc::<Mutex<Seen>>::default();
        let shared = seen.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                answer(stream.unwrap(), &decide, &shared);
            }
        });
        Self { url, seen }
    }

    /// Returns the length of each request's body, whatever became of it.
    pub fn lengths(&self) -> Vec<usize> {
        self.seen.lock().unwrap().lengths.clone()
    }

    /// Returns the bodies that got the status 200.
    pub fn accepted(&self) -> Vec<Vec<u8>> {
        self.seen.lock().unwrap().accepted.clone()
    }

    /// Returns the number in each `item-NUMBER;` of the accepted bodies, in order.
    pub fn items(&self) -> Vec<usize> {
        let bodies = self.accepted().concat();
        let text = String::from_utf8_lossy(&bodies);
        let number = |rest: &str| rest.split(';').next().unwrap().parse().unwrap();
        text.split("item-").skip(1).map(number).collect()
    }
}

fn answer(stream: TcpStream, decide: impl Fn(usize, usize) -> Action, seen: &Mutex<Seen>) {
    let mut reader = BufReader::new(&stream);
    let head = (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let lengths = head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let length = lengths.last().unwrap();
    let mut seen = seen.lock().unwrap();
    let action = decide(seen.lengths.len(), length);
    seen.lengths.push(length);
    let Action::Reply(status, reply) = action else { return };
    let mut body = vec![0; length];
    reader.read_exact(&mut body).unwrap();
    if status == 200 {
        seen.accepted.push(body);
    }
    let head = format!(
        "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-type: text/html\r\ncontent-length: {}\r\n\r\n",
        reply.len()
    );
    // The client stops reading a reply that is too long.
    let _ = (&stream).write_all(&[head.into_bytes(), reply].concat());
}
