//! A collector of OTLP/JSON on loopback, which answers as the test tells it to.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Accept,
    /// Keeps the request, and never says so.
    AcceptSilently,
    Refuse,
    Unavailable,
}

pub struct Collector {
    address: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The last answer is given for ever.
    answers: VecDeque<Answer>,
    turned_away: usize,
    accepted: Vec<String>,
}

impl Collector {
    pub fn start(answers: &[Answer]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let collector = Self { address, state: Arc::default() };
        collector.answer(answers);
        let state = collector.state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || respond(stream, &state));
            }
        });
        collector
    }

    /// Gives these answers in turn, and then the last one for ever.
    pub fn answer(&self, answers: &[Answer]) {
        self.state.lock().unwrap().answers = answers.iter().copied().collect();
    }

    /// The variables that make `serve` send one signal here, `TRACES` or `METRICS`.
    pub fn variables(&self, signal: &str) -> [(String, String); 2] {
        [
            (format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT"), format!("http://{}/", self.address)),
            ("OTEL_EXPORTER_OTLP_PROTOCOL".into(), "http/json".into()),
        ]
    }

    /// How many requests were not accepted.
    pub fn turned_away(&self) -> usize {
        self.state.lock().unwrap().turned_away
    }

    pub fn accepted(&self) -> Vec<Value> {
        let bodies = self.state.lock().unwrap().accepted.clone();
        bodies.iter().map(|body| serde_json::from_str(body).unwrap()).collect()
    }

    /// The accepted spans' names, which must be numbers, in ascending order.
    pub fn span_numbers(&self) -> Vec<u64> {
        let requests = self.accepted();
        let resources = requests.iter().flat_map(|request| items(request, "resourceSpans"));
        let spans = resources.flat_map(|resource| items(&resource["scopeSpans"][0], "spans"));
        let mut numbers =
            Vec::from_iter(spans.map(|span| span["name"].as_str().unwrap().parse().unwrap()));
        numbers.sort_unstable();
        numbers
    }
}

fn items<'a>(object: &'a Value, key: &str) -> &'a Vec<Value> {
    object[key].as_array().unwrap()
}

fn respond(stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut request = BufReader::new(&stream);
    let mut length = 0;
    for line in request.by_ref().lines() {
        let line = line?.to_lowercase();
        if line.is_empty() {
            break;
        }
        length = line.strip_prefix("content-length: ").map_or(length, |it| it.parse().unwrap());
    }
    let mut body = vec![0; length];
    request.read_exact(&mut body)?;
    if body.is_empty() {
        return Ok(());
    }
    let mut state = state.lock().unwrap();
    let answer = state.answers[0];
    if state.answers.len() > 1 {
        state.answers.pop_front();
    }
    match answer {
        Answer::Accept | Answer::AcceptSilently => {
            state.accepted.push(String::from_utf8(body).unwrap())
        }
        Answer::Refuse | Answer::Unavailable => state.turned_away += 1,
    }
    drop(state);
    let status = match answer {
        Answer::Accept => "200 OK",
        Answer::AcceptSilently => return request.read_to_end(&mut Vec::new()).map(drop),
        Answer::Refuse => "400 Bad Request",
        Answer::Unavailable => "503 Service Unavailable\r\nretry-after: 0",
    };
    let headers = "connection: close\r\ncontent-type: application/json\r\ncontent-length: 2";
    (&stream).write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{{}}").as_bytes())
}
