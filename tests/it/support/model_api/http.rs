//! One HTTP exchange a connection, on the bare socket, because a test must be able to break it off.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

pub struct Request {
    pub path: String,
    pub body: Value,
}

pub enum Response {
    Whole {
        status: u16,
        headers: Vec<(&'static str, String)>,
        body: String,
    },
    /// Promises the whole response and sends half of it.
    Cut(Box<Response>),
    Never,
}

impl Response {
    pub fn json(status: u16, body: Value) -> Self {
        Self::Whole { status, headers: vec![("content-type", "application/json".into())], body: body.to_string() }
    }

    /// Server-sent events, each named by its `type` if it has one.
    pub fn events(events: &[Value]) -> Self {
        let name = |event: &Value| event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
        let body = events.iter().map(|event| format!("{}data: {event}\n\n", name(event))).collect();
        Self::Whole { status: 200, headers: vec![("content-type", "text/event-stream".into())], body }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        if let Self::Whole { headers, .. } = &mut self {
            headers.push((name, value.to_string()));
        }
        self
    }

    fn send(self, mut connection: &TcpStream, divisor: usize) -> io::Result<()> {
        match self {
            Self::Whole { status, headers, body } => {
                let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
                let length = body.len();
                let head =
                    format!("HTTP/1.1 {status} Mock\r\n{headers}content-length: {length}\r\nconnection: close\r\n\r\n");
                connection.write_all(&[head.as_bytes(), &body.as_bytes()[..length / divisor]].concat())
            }
            Self::Cut(response) => response.send(connection, 2),
            Self::Never => io::copy(&mut connection, &mut io::sink()).map(drop),
        }
    }
}

pub fn exchange(connection: TcpStream, answer: impl FnOnce(&Request) -> Response) -> io::Result<()> {
    let mut reader = BufReader::new(&connection);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |wanted: &str| {
        let mut headers = head.iter().filter_map(|line| line.split_once(':'));
        headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim())
    };
    let mut body = vec![0; header("content-length").and_then(|length| length.parse().ok()).unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let request = Request {
        path: head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default().to_owned(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    };
    answer(&request).send(&connection, 1)
}
